package controller

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Settings keeps the cluster-wide settings.
type Settings struct {
	view  *view
	store *stateStore
}

// Get returns the settings that operators have changed.
func (s *Settings) Get() settings.Overrides { return s.view.currentState().GetSettings() }

// Set changes a setting, and returns the settings as they then are.
func (s *Settings) Set(ctx context.Context, setting settings.Definition, value string) (after settings.Overrides, err error) {
	err = s.store.amend(func(state *peerpb.ClusterState) (events []metastore.Event, err error) {
		if after, err = setting.Set(state.GetSettings(), value); err != nil {
			return nil, status.Error(codes.InvalidArgument, err.Error())
		}
		if setting.Name == settings.Replicas {
			if err := s.prepareReplicas(state, after.Resolve().Replicas); err != nil {
				return nil, err
			}
		}
		if from, to := setting.In(state.GetSettings()), setting.In(after); from != to {
			events = append(events, by(ctx, SettingChanged(setting, from, to)))
		}
		state.Settings = after
		return events, nil
	})
	return after, err
}

// SettingChanged returns the event for a change of a setting.
func SettingChanged(setting settings.Definition, from, to string) metastore.Event {
	return about("config", "setting "+setting.Name, "An operator changed it from %s to %s.", from, to)
}
