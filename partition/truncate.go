package partition

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Raft truncates by the number of entries and pays no heed to its followers, so it
// is done here instead, by bytes and by age (retention.go).

const (
	truncateInterval = 500 * time.Millisecond
	// worthTruncatingBytes is the least that is dropped at once from a log within its limit.
	worthTruncatingBytes = 1 << 20
)

// heldLogLimitBytes bounds the log that is kept for a follower that takes a snapshot.
func heldLogLimitBytes(t *Tuning) int64 { return max(4*t.LogLimitBytes, 64<<20) }

func (h *Host) truncateLogs() {
	tuning := h.tuning.Load()
	cuts := map[*Replica]keyspace.Index{}
	for _, r := range h.replicas() {
		if below := r.truncationPoint(tuning); below != 0 {
			cuts[r] = below
		}
	}
	if len(cuts) == 0 {
		return
	}
	h.config.Store.Sync() // what the entries did must outlast them
	h.reached(beforeTruncate)
	// The lock keeps a replica from being replaced by one that reads the same log.
	h.topology.Lock()
	for r, below := range cuts {
		if h.replicas()[r.id] == r {
			r.group.Log.Truncate(below)
			h.truncations.Add(1)
		}
	}
	h.topology.Unlock()
	h.reached(afterTruncate)
}

// truncationPoint returns the index below which the log should go, or 0. It is never
// past the applied index, whose entry is kept for the next append to be checked against.
func (r *Replica) truncationPoint(tuning *Tuning) keyspace.Index {
	applied, bytes := r.state.Load().Applied, r.group.Log.Bytes()
	r.group.Log.Uncache(applied + 1)
	needed := applied
	if held, ok := r.group.Followers.HeldIndex(); ok {
		needed = min(needed, max(held, r.group.Log.Fitting(heldLogLimitBytes(tuning))))
	}
	below := min(r.expiredIndex(tuning, applied), needed)
	if worth := min(worthTruncatingBytes, tuning.LogLimitBytes/2); bytes >= worth {
		bySize := r.group.Heartbeats.SettledIndex()
		if bytes > tuning.LogLimitBytes { // whoever is away will need a snapshot
			bySize = max(bySize, r.group.Log.Fitting(tuning.LogLimitBytes/2))
		}
		if bySize = min(bySize, needed); bySize >= r.group.Log.Fitting(bytes-worth/2) {
			below = max(below, bySize)
		}
	}
	if first, _ := r.group.Log.FirstIndex(); first == 0 || below <= keyspace.Index(first) { // it never fails
		return 0
	}
	return below
}
