package keyspace

import "sort"

// Piece is a range with a value.
type Piece[V comparable] struct {
	Range
	Value V
}

// RangeMap gives values to ranges of addresses. Its pieces are in order and do not overlap, and
// two that touch have different values. It is never changed in place, so it can be shared freely.
type RangeMap[V comparable] []Piece[V]

// Overlapping returns the pieces that share an address with a range, whole.
func (m RangeMap[V]) Overlapping(r Range) RangeMap[V] {
	from, to := m.bounds(r)
	return m[from:to:to]
}

func (m RangeMap[V]) bounds(r Range) (from, to int) {
	from = sort.Search(len(m), func(i int) bool { return m[i].End > r.Start })
	if r.Empty() {
		return from, from
	}
	return from, sort.Search(len(m), func(i int) bool { return m[i].Start >= r.End })
}

// Find returns the value at an address.
func (m RangeMap[V]) Find(a Address) (value V, found bool) {
	if i := sort.Search(len(m), func(i int) bool { return m[i].End > a }); i < len(m) && m[i].Start <= a {
		return m[i].Value, true
	}
	return value, false
}

// Within returns the part of the map that lies in some ranges, which are in order.
func (m RangeMap[V]) Within(ranges ...Range) (part RangeMap[V]) {
	for _, r := range ranges {
		for _, piece := range m.Overlapping(r) {
			part = part.extend(piece.Intersect(r), piece.Value)
		}
	}
	return part
}

// Gaps returns the parts of a range that have no value.
func (m RangeMap[V]) Gaps(r Range) (gaps []Range) {
	for _, piece := range m.Overlapping(r) {
		if piece.Start > r.Start {
			gaps = append(gaps, Range{Start: r.Start, End: piece.Start})
		}
		r.Start = piece.End
	}
	if !r.Empty() {
		gaps = append(gaps, r)
	}
	return gaps
}

// With returns the map with one value for all of a range.
func (m RangeMap[V]) With(r Range, value V) RangeMap[V] {
	return m.Replace(r, RangeMap[V]{{r, value}})
}

// Replace returns the map with other pieces, which lie in a range, in place of what it has there.
func (m RangeMap[V]) Replace(r Range, pieces RangeMap[V]) RangeMap[V] {
	if r.Empty() {
		return m
	}
	from, to := m.bounds(r)
	next := append(make(RangeMap[V], 0, from+len(pieces)+2+len(m)-to), m[:from]...)
	if from < to {
		next = next.extend(Range{Start: m[from].Start, End: r.Start}, m[from].Value)
	}
	for _, piece := range pieces {
		next = next.extend(piece.Range, piece.Value)
	}
	if from < to {
		next = next.extend(Range{Start: r.End, End: m[to-1].End}, m[to-1].Value)
	}
	for _, piece := range m[to:] {
		next = next.extend(piece.Range, piece.Value)
	}
	return next
}

// extend adds a piece at the end of a map that is still being built.
func (m RangeMap[V]) extend(r Range, value V) RangeMap[V] {
	switch last := len(m) - 1; {
	case r.Empty():
	case last >= 0 && m[last].End == r.Start && m[last].Value == value:
		m[last].End = r.End
	default:
		m = append(m, Piece[V]{r, value})
	}
	return m
}
