package watch

import (
	"cmp"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// index finds the topics whose ranges overlap a given one. It is an interval tree laid out in a sorted
// slice, where the middle of each part is the root of that part.
type index struct {
	entries []indexEntry
	// removed has the topics whose entries go at the next rebuild.
	removed map[*topic]bool
	stale   bool
	// generation rises with every change.
	generation uint64
}

type indexEntry struct {
	keyspace.Range
	topic *topic
	// furthest is the highest end in the part whose root this is.
	furthest keyspace.Address
}

func (x *index) add(t *topic, ranges ...keyspace.Range) {
	for _, r := range ranges {
		x.entries = append(x.entries, indexEntry{Range: r, topic: t})
	}
	x.stale, x.generation = true, x.generation+1
}

// remove is for good: the topic is never added again.
func (x *index) remove(t *topic) {
	if x.removed == nil {
		x.removed = map[*topic]bool{}
	}
	x.removed[t], x.stale, x.generation = true, true, x.generation+1
}

func (x *index) rebuild() {
	x.entries = slices.DeleteFunc(x.entries, func(e indexEntry) bool { return x.removed[e.topic] })
	slices.SortFunc(x.entries, func(a, b indexEntry) int { return cmp.Compare(a.Start, b.Start) })
	x.removed, x.stale = nil, false
	markFurthest(x.entries)
}

func markFurthest(part []indexEntry) keyspace.Address {
	if len(part) == 0 {
		return ""
	}
	middle := len(part) / 2
	part[middle].furthest = max(part[middle].End, markFurthest(part[:middle]), markFurthest(part[middle+1:]))
	return part[middle].furthest
}

// each visits the entries that overlap a range, by their starts, until visit returns false. The index
// must not change meanwhile.
func (x *index) each(r keyspace.Range, visit func(*indexEntry) bool) {
	x.walk(func(start keyspace.Address) bool { return start < r.End }, r.Start, visit)
}

// eachAt is each for one address.
func (x *index) eachAt(a keyspace.Address, visit func(*indexEntry) bool) {
	x.walk(func(start keyspace.Address) bool { return start <= a }, a, visit)
}

func (x *index) walk(startsInTime func(keyspace.Address) bool, from keyspace.Address, visit func(*indexEntry) bool) {
	if x.stale {
		x.rebuild()
	}
	walkPart(x.entries, startsInTime, from, visit)
}

func walkPart(part []indexEntry, startsInTime func(keyspace.Address) bool, from keyspace.Address, visit func(*indexEntry) bool) (goOn bool) {
	middle := len(part) / 2
	if len(part) == 0 || part[middle].furthest <= from {
		return true
	}
	root := &part[middle]
	return walkPart(part[:middle], startsInTime, from, visit) && startsInTime(root.Start) &&
		(root.End <= from || visit(root)) && walkPart(part[middle+1:], startsInTime, from, visit)
}

// topics returns the topics that overlap a range, each once.
func (x *index) topics(r keyspace.Range) (found []*topic) {
	var bucketed map[*topic]bool
	x.each(r, func(e *indexEntry) bool {
		if len(e.topic.layout.ranges) > 1 {
			if bucketed[e.topic] {
				return true
			}
			if bucketed == nil {
				bucketed = map[*topic]bool{}
			}
			bucketed[e.topic] = true
		}
		found = append(found, e.topic)
		return true
	})
	return found
}

func (x *index) overlaps(r keyspace.Range) (found bool) {
	x.each(r, func(*indexEntry) bool {
		found = true
		return false
	})
	return found
}

// cover returns the starts and ends of the topics' ranges that overlap a range, in order. Ranges that touch become one.
func (x *index) cover(r keyspace.Range) (bounds [][]byte) {
	x.each(r, func(e *indexEntry) bool {
		if last := len(bounds) - 1; last < 0 || string(bounds[last]) < string(e.Start) {
			bounds = append(bounds, []byte(e.Start), []byte(e.End))
		} else if string(bounds[last]) < string(e.End) {
			bounds[last] = []byte(e.End)
		}
		return true
	})
	return bounds
}

// coarsen returns a cover of at most limit ranges, which holds all that another does.
func coarsen(bounds [][]byte, limit int) (coarse [][]byte) {
	step := 2 * ((len(bounds)/2 + limit - 1) / limit)
	if step <= 2 {
		return bounds
	}
	for group := range slices.Chunk(bounds, step) {
		coarse = append(coarse, group[0], group[len(group)-1])
	}
	return coarse
}
