package dedup

import (
	"cmp"
	"maps"
	"slices"
)

const (
	// maxSize bounds writers and rows together, and evictedSize is what an eviction aims for.
	maxSize     = 100_000
	evictedSize = maxSize * 3 / 4
	// fairRows is how many rows a writer may have before it counts as the cause of a full table.
	fairRows = 4096
)

// Full reports whether the table has outgrown its bound, so that something must be evicted.
func (t *Table) Full() bool { return t.size > maxSize }

// EvictFlooders makes room at the cost of the writers that have the most rows, usually because they
// have left a write open. Each loses its oldest rows, and its writes with those numbers count as
// forgotten. Other writers are dropped only if that does not make enough room.
func (t *Table) EvictFlooders() {
	var flooders []Writer
	for writer, h := range t.writers {
		if len(h.rows) > fairRows {
			flooders = append(flooders, writer)
		}
	}
	slices.SortFunc(flooders, func(a, b Writer) int {
		return cmp.Or(cmp.Compare(len(t.writers[b].rows), len(t.writers[a].rows)), cmp.Compare(a, b))
	})
	for _, writer := range flooders {
		h := t.writers[writer]
		if excess := min(t.size-evictedSize, len(h.rows)-fairRows); excess > 0 {
			t.advance(writer, h.rows[excess].sequence, 0)
			t.rewrite = true
		}
	}
	if t.size > maxSize-fairRows {
		t.EvictSilent()
	}
}

// EvictSilent makes room by dropping the writers that have been silent the longest.
func (t *Table) EvictSilent() {
	oldestFirst := slices.SortedFunc(maps.Keys(t.writers), func(a, b Writer) int {
		return cmp.Or(cmp.Compare(t.writers[a].newestStamp, t.writers[b].newestStamp), cmp.Compare(a, b))
	})
	for _, writer := range oldestFirst {
		if t.size <= evictedSize {
			return
		}
		t.drop(writer)
	}
}
