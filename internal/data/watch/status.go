package watch

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Watchers describes some of a node's watchers.
type Watchers struct {
	Count int
	// Lag is the longest time that any of them has gone without being synced.
	Lag    time.Duration
	Resets uint64
}

// Status describes all of a node's watches. Its counts are since the node started.
type Status struct {
	Watchers
	// Partitions are those that the node follows.
	Partitions                  int
	HeldBytes                   int
	Events, Responses, CatchUps uint64
}

// Status returns the present figures.
func (h *Hub) Status() Status {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := Status{Partitions: len(h.taps), HeldBytes: h.heldBytes, Events: h.events.Load(), Responses: h.responses.Load(), CatchUps: h.catchUps.Load()}
	for _, t := range h.topics {
		s.add(t, h.now())
	}
	s.Resets = h.resets.Load()
	return s
}

// WatchersOf describes the watchers of a key, which is given by its address in lane 0. The resets are those
// of watches of the same keys as theirs, for as long as the node has had one.
func (h *Hub) WatchersOf(a keyspace.Address) (found Watchers) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.now()
	h.index.eachAt(a, func(e *indexEntry) bool {
		found.add(e.topic, now)
		return true
	})
	return found
}

func (s *Watchers) add(t *topic, now instant) {
	s.Count, s.Resets = s.Count+len(t.watchers), s.Resets+t.resets
	for w := range t.watchers {
		s.Lag = max(s.Lag, now-instant(w.syncedAt.Load()))
	}
}
