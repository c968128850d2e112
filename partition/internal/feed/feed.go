// Package feed remembers which addresses of a replica have changed lately, and at which revisions. It
// holds no values and lives only in memory, so it costs a write little more than a copy of its address.
//
// A feed may name an address too often, or with a later revision than the change had. It never leaves
// out a change that came after its floor, and it says so when it is asked for an earlier one.
package feed

import (
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Feed is one replica's recent changes. It is safe for concurrent use.
type Feed struct {
	limitBytes int

	mu sync.Mutex
	// The chunks hold every change after the floors. Nothing is known of an address without a floor.
	floors keyspace.Revisions
	// chunks has the oldest first.
	chunks []chunk
	// open is set while the last chunk may grow, which it may not once another feed shares it.
	open  bool
	bytes int
}

// New returns the feed of a range that is at a revision now. It never holds much more than limitBytes.
func New(r keyspace.Range, at keyspace.Revision, limitBytes int) *Feed {
	return &Feed{limitBytes: limitBytes, floors: keyspace.Revisions{}.With(r, at)}
}

// Append notes that some addresses of a range have changed, at a revision or before it.
func (f *Feed) Append(within keyspace.Range, at keyspace.Revision, addresses []keyspace.Address) {
	if len(addresses) == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(addresses) > 0 {
		last := f.tail(within)
		f.bytes -= cap(last.data)
		addresses = last.add(at, addresses)
		f.bytes += cap(last.data)
		f.open = len(addresses) == 0
	}
	for f.bytes > f.limitBytes {
		f.dropOldest()
	}
}

// tail returns the chunk that takes the next changes.
func (f *Feed) tail(within keyspace.Range) *chunk {
	if !f.open || f.chunks[len(f.chunks)-1].within != within {
		next := chunk{within: within, begun: time.Now()}
		if f.bytes >= chunkBytes { // the replica is busy enough to fill it
			next.data = make([]byte, 0, chunkBytes)
		}
		f.chunks, f.bytes = append(f.chunks, next), f.bytes+cap(next.data)
	}
	return &f.chunks[len(f.chunks)-1]
}

func (f *Feed) dropOldest() {
	oldest := f.chunks[0]
	f.chunks[0] = chunk{}
	f.chunks, f.bytes = f.chunks[1:], f.bytes-cap(oldest.data)
	f.floors, f.open = keyspace.Raise(f.floors, oldest.within, oldest.last), f.open && len(f.chunks) > 0
}

// Forget notes that anything in a range may have changed at a revision.
func (f *Feed) Forget(r keyspace.Range, at keyspace.Revision) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.floors = keyspace.Raise(f.floors, r, at)
}

// Part returns the feed of a range that is split off. The two share their chunks, so nothing is copied.
func (f *Feed) Part(r keyspace.Range) *Feed {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.open = false
	part := &Feed{limitBytes: f.limitBytes, floors: f.floors.Within(r)}
	for _, c := range f.chunks {
		if c.within = c.within.Intersect(r); !c.within.Empty() {
			part.chunks, part.bytes = append(part.chunks, c), part.bytes+cap(c.data)
		}
	}
	return part
}

// Absorb takes over the feed of a neighbour's range.
func (f *Feed) Absorb(neighbour *Feed, r keyspace.Range) {
	other := neighbour.Part(r)
	f.mu.Lock()
	defer f.mu.Unlock()
	// Chunks from before an earlier split also name r, but the neighbour's floors do not depend on them.
	shared := map[*byte]int{}
	for i := range f.chunks {
		f.chunks[i].within.End = min(f.chunks[i].within.End, r.Start)
		shared[f.chunks[i].id()] = i
	}
	for _, c := range other.chunks {
		if i, ok := shared[c.id()]; ok {
			f.chunks[i].within.End = c.within.End
		} else {
			f.chunks, f.bytes = append(f.chunks, c), f.bytes+cap(c.data)
		}
	}
	slices.SortStableFunc(f.chunks, func(a, b chunk) int { return a.begun.Compare(b.begun) })
	f.floors, f.open = f.floors.Replace(r, other.floors), false
}

// Since returns the changes after some revisions, or false if the feed does not reach back to them all.
func (f *Feed) Since(since keyspace.Revisions) (History, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	history := History{since: since}
	for i, piece := range since {
		if len(f.floors.Gaps(piece.Range)) > 0 {
			return History{}, false
		}
		for _, floor := range f.floors.Overlapping(piece.Range) {
			if floor.Value.After(piece.Value) {
				return History{}, false
			}
		}
		if i == 0 || history.earliest.After(piece.Value) {
			history.earliest = piece.Value
		}
	}
	for i := range f.chunks {
		if c := &f.chunks[i]; len(since) > 0 && c.last.After(history.earliest) {
			history.chunks = append(history.chunks, c.data)
		}
	}
	return history, true
}
