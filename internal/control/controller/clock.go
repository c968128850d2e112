package controller

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

var errClockReset = errors.New("the cluster's time was reset")

// ResetClock sets the cluster's time to that of the wall clocks. It returns the new time, and how
// far forward that is.
func (c *Controller) ResetClock(ctx context.Context) (now time.Time, step time.Duration, err error) {
	err = c.store.update(func(state *peerpb.ClusterState) (err error) {
		if step, err = c.clock.Reset(); err != nil {
			return refusal("%v; correct them, and try again", err)
		}
		shiftDeadlines(state, step)
		return nil
	})
	if err != nil {
		return now, 0, err
	}
	now = c.clock.Now()
	event := about("clock", "cluster", "An operator reset the cluster's time to that of the nodes' wall clocks, which changed it by %s.", step.Round(time.Millisecond).String())
	event.Time = timestamppb.New(now)
	c.events.emit(by(ctx, event))
	// A controller's time never jumps, so this one stops, and a new one takes over on the same node.
	c.term.stop(errClockReset)
	return now, step, nil
}

// shiftDeadlines moves the deadlines in the state along with the clock, so that whatever an
// operator has set for a limited time lasts as long as it would have.
func shiftDeadlines(state *peerpb.ClusterState, step time.Duration) {
	shiftTokens(state.GetAccess(), step)
	for _, key := range state.GetCachedKeys() {
		key.Until += int64(step)
	}
	for _, key := range state.GetUnsaltedKeys() {
		key.Time += int64(step)
	}
	for _, limit := range state.GetLimits().GetLimits() {
		if limit.ExpireTime != nil {
			limit.ExpireTime = timestamppb.New(limit.ExpireTime.AsTime().Add(step))
		}
	}
}
