package partition

import (
	"time"

	"github.com/heatsink-kv/heatsink/storage"
)

// LatestTime returns the latest time that any replica in a store has applied, or the zero time.
func LatestTime(store *storage.Store) (latest time.Time) {
	view := store.View()
	defer view.Close()
	for _, id := range store.Replicas() {
		stored, _ := view.Replica(id)
		if at := stored.GetState().GetTime(); at > 0 && time.Unix(0, at).After(latest) {
			latest = time.Unix(0, at)
		}
	}
	return latest
}

// TimeAhead returns how far the latest time in any replica is ahead of the cluster's clock.
func (h *Host) TimeAhead() (ahead time.Duration) {
	now := h.config.Clock.Read()
	for _, r := range h.replicas() {
		if state := r.state.Load(); now.Settled && state.ClockEpoch <= now.Epoch {
			ahead = max(ahead, time.Unix(0, int64(state.Time)).Sub(now.Time))
		}
	}
	return ahead
}
