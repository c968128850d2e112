package workload

import (
	"io"
	"slices"
	"sync/atomic"
)

// Replay returns a workload that loops over a trace; see readTrace for its forms.
// The callers share one cursor, so requests begin in the trace's order.
func Replay(file io.Reader) (*Workload, error) {
	t, err := readTrace(file)
	if err != nil {
		return nil, err
	}
	data := t.dataset()
	var cursor atomic.Uint64
	next := func(c *caller) error {
		r := t.requests[(cursor.Add(1)-1)%uint64(len(t.requests))]
		i := int(r.key)
		if c.run.even.Load() {
			i = c.anyKey()
			// Another key's size, or its absence, would fail this key's check.
			r.valueBytes = int32(data.shapes[i].loadBytes)
			if r.verb == verbDelete && !data.shapes[i].deleted {
				r.verb = verbPut
			}
		}
		switch r.verb {
		case verbPut:
			return c.writeSized(i, int(r.valueBytes))
		case verbDelete:
			return c.store.Delete(c.ctx, data.tenant(), data.keys[i])
		default:
			return c.read(i)
		}
	}
	return &Workload{Name: "replay", data: data, traffic: traffic{next: next}}, nil
}

// dataset returns the trace's keys, and renumbers the requests to match. A key is
// loaded with the size of its first request.
func (t *trace) dataset() *dataset {
	data := &dataset{tenants: []string{replayTenant}, keys: slices.Sorted(slices.Values(t.keys)), shapes: make([]shape, len(t.keys))}
	renumbered := make([]int32, len(t.keys))
	for i, key := range data.keys {
		renumbered[t.numbers[key]] = int32(i)
	}
	seen := make([]bool, len(t.keys))
	for n := range t.requests {
		r := &t.requests[n]
		r.key = renumbered[r.key]
		s, size := &data.shapes[r.key], int(r.valueBytes)
		if !seen[r.key] {
			seen[r.key], *s = true, shape{loadBytes: size, minBytes: size, maxBytes: size}
		}
		if r.verb == verbPut {
			s.minBytes, s.maxBytes = min(s.minBytes, size), max(s.maxBytes, size)
		}
		s.deleted = s.deleted || r.verb == verbDelete
	}
	t.keys, t.numbers = nil, nil
	return data
}
