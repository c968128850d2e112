package control

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxCachedKeys bounds the state, which every node gets whole.
const maxCachedKeys = 64

// Settings returns the settings in force.
func (c *Controller) Settings() settings.Overrides { return c.currentState().GetSettings() }

// Set changes a setting, and returns the settings as they then are.
func (c *Controller) Set(setting settings.Definition, value string) (settings.Overrides, error) {
	var before, after settings.Overrides
	err := c.update(func(state *peerpb.ClusterState) (err error) {
		before = state.GetSettings()
		if after, err = setting.Set(before, value); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
		state.Settings = after
		return nil
	})
	if from, to := setting.In(before), setting.In(after); err == nil && from != to {
		c.tell(&pb.Event{Action: "config", Subject: "setting " + setting.Name, Reason: fmt.Sprintf("An operator changed it from %s to %s.", from, to)})
	}
	return after, err
}

// Cache allows stale reads of a key for a while, in place of any earlier permission.
func (c *Controller) Cache(address keyspace.Address, staleness, duration time.Duration) (until time.Time, err error) {
	until = c.agent.config.Clock.Now().Add(duration)
	err = c.update(func(state *peerpb.ClusterState) error {
		others := slices.DeleteFunc(state.CachedKeys, func(key *peerpb.CachedKey) bool { return keyspace.Address(key.GetAddress()) == address })
		if len(others) >= maxCachedKeys {
			return refusal("%d keys are cached by operators, which is the limit; shorten the time of one", maxCachedKeys)
		}
		state.CachedKeys = append(others, &peerpb.CachedKey{Address: []byte(address), Staleness: int64(staleness), Until: until.UnixNano()})
		return nil
	})
	if err == nil {
		reason := fmt.Sprintf("An operator allows reads that set no max_staleness to be up to %s old, for the next %s.",
			settings.FormatDuration(staleness), settings.FormatDuration(duration))
		c.tell(aboutKey(&pb.Event{Action: "cache", Reason: reason}, address))
	}
	return until, err
}

// endCaching tidies up and tells. Each node ends the permission on time by itself.
func (c *Controller) endCaching() error {
	now := c.agent.config.Clock.Now().UnixNano()
	return c.amend(func(state *peerpb.ClusterState) (events []*pb.Event, _ error) {
		state.CachedKeys = slices.DeleteFunc(state.CachedKeys, func(key *peerpb.CachedKey) bool {
			if key.GetUntil() > now {
				return false
			}
			const reason = "The time for which an operator allowed stale reads is over. Reads are linearizable again."
			events = append(events, aboutKey(&pb.Event{Action: "cache", Reason: reason}, keyspace.Address(key.GetAddress())))
			return true
		})
		return events, nil
	})
}
