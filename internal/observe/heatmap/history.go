// Package heatmap remembers where in the key space the load has fallen, and lays that out
// as a table of keys by time. It does no I/O, and its memory is bounded. The map is only for
// operators to look at; the planner does not use it.
package heatmap

import (
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// Interval is how often a sample should be added.
	Interval = time.Second
	// MaxWindow is how long anything is kept.
	MaxWindow = time.Hour
	maxMarks  = 512
)

// History holds the samples and events of the last hour. It is safe for concurrent use, and the zero value is empty.
type History struct {
	mu      sync.Mutex
	samples []Sample // oldest first
	marks   []mark
}

// mark is an event without its text.
type mark struct {
	sequence          uint64
	time              time.Time
	action, diagnosis string
	about             keyspace.Range
}

// spacing returns the time between the samples that are kept at an age. Old samples appear only in long
// windows, whose columns are long too, so fewer of them are needed.
func spacing(age time.Duration) time.Duration {
	switch {
	case age <= 5*time.Minute:
		return Interval
	case age <= 15*time.Minute:
		return 6 * time.Second
	}
	return 24 * time.Second
}

// Add takes the newest sample, and thins out the old ones.
func (h *History) Add(sample Sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var last time.Time
	h.samples = slices.DeleteFunc(append(h.samples, sample), func(s Sample) bool {
		age := sample.time.Sub(s.time)
		if age > MaxWindow || last.Truncate(spacing(age)).Equal(s.time.Truncate(spacing(age))) {
			return true
		}
		last = s.time
		return false
	})
}

// Mark places an event on the map, unless the event changed nothing.
func (h *History) Mark(event *pb.Event) {
	if slices.Contains([]string{"outcome", "observe", "controller"}, event.GetAction()) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.marks = append(h.marks, mark{event.GetSequence(), event.GetTime().AsTime(), event.GetAction(), event.GetDiagnosis(), subject(event)})
	h.marks = slices.Delete(h.marks, 0, max(0, len(h.marks)-maxMarks))
}

// subject returns the addresses that an event is about, which may be none.
func subject(event *pb.Event) keyspace.Range {
	tenant := keyspace.Tenant(event.GetTenant())
	switch {
	case len(event.GetKey()) > 0:
		key := shorten(keyspace.Encode(tenant, 0, event.GetKey()))
		return keyspace.Range{Start: key, End: key.Next()}
	case len(event.GetEnd()) > 0 || tenant == "":
		return keyspace.Range{Start: shorten(keyspace.Address(event.GetStart())), End: shorten(keyspace.Address(event.GetEnd()))}
	}
	return keyspace.TenantRange(tenant)
}

// since returns what happened from a time on.
func (h *History) since(start time.Time) ([]Sample, []mark) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.samples), func(s Sample) bool { return s.time.Before(start) }),
		slices.DeleteFunc(slices.Clone(h.marks), func(m mark) bool { return m.time.Before(start) })
}
