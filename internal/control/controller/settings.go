package controller

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Settings keeps the cluster-wide settings.
type Settings struct {
	view   *view
	store  *stateStore
	events *eventLog
}

// Get returns the settings that operators have changed.
func (s *Settings) Get() settings.Overrides { return s.view.currentState().GetSettings() }

// Set changes a setting, and returns the settings as they then are.
func (s *Settings) Set(setting settings.Definition, value string) (settings.Overrides, error) {
	var before, after settings.Overrides
	err := s.store.update(func(state *peerpb.ClusterState) (err error) {
		before = state.GetSettings()
		if after, err = setting.Set(before, value); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
		state.Settings = after
		return nil
	})
	if from, to := setting.In(before), setting.In(after); err == nil && from != to {
		s.events.emit(&pb.Event{Action: "config", Subject: "setting " + setting.Name, Reason: fmt.Sprintf("An operator changed it from %s to %s.", from, to)})
	}
	return after, err
}
