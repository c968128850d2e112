package heatmap

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxMarks bounds the marks of one sample and of one column, so that a busy period costs other times none of theirs.
const maxMarks = 8

// mark is an event without its text.
type mark struct {
	sequence          uint64
	time              time.Time
	action, diagnosis string
	about             keyspace.Range
}

// Mark places an event on the map, unless the event changed nothing.
func (h *History) Mark(event *pb.Event) {
	if slices.Contains([]string{"outcome", "observe", "controller"}, event.GetAction()) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.marks = thinMarks(append(h.marks, mark{event.GetSequence(), event.GetTime().AsTime(), event.GetAction(), event.GetDiagnosis(), subject(event)}))
}

// thinMarks keeps at most maxMarks, in their order. It drops the repeats of an action before any first one.
func thinMarks(marks []mark) []mark {
	if len(marks) <= maxMarks {
		return marks
	}
	marks = slices.Clone(marks)
	for i := len(marks) - 1; i > 0 && len(marks) > maxMarks; i-- {
		if slices.ContainsFunc(marks[:i], func(earlier mark) bool { return earlier.action == marks[i].action }) {
			marks = slices.Delete(marks, i, i+1)
		}
	}
	return slices.Clone(marks[:maxMarks])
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
