package partition

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/storage"
)

// LatestTime returns the latest time that any replica in a store has applied, or 0, and its epoch.
func LatestTime(store *storage.Store) (latest storage.Timestamp, epoch clock.Epoch) {
	view := store.View()
	defer view.Close()
	for _, id := range store.Replicas() {
		stored, _ := view.Replica(id)
		if state := fsm.StateFrom(stored.GetState()); state.ClockEpoch > epoch || state.ClockEpoch == epoch && state.Time > latest {
			latest, epoch = state.Time, state.ClockEpoch
		}
	}
	return latest, epoch
}

// TimeAhead returns how far the latest time in any replica is ahead of the cluster's clock.
func (h *Host) TimeAhead() (ahead time.Duration) {
	now := h.config.Clock.Read()
	for _, r := range h.registry.all() {
		if state := r.state.Load(); now.Settled && state.ClockEpoch <= now.Epoch {
			ahead = max(ahead, time.Unix(0, int64(state.Time)).Sub(now.Time))
		}
	}
	return ahead
}
