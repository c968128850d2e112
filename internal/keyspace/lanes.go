package keyspace

import (
	"bytes"
	"hash/crc32"
	"slices"
	"sort"
)

const (
	// MaxLanes is the most lanes that a bucketed span has. They count from 1.
	MaxLanes = 127
	// FirstStripe is the lane of a salted counter's first stripe.
	FirstStripe Lane = 128
	// MaxStripes is the most stripes that a counter has.
	MaxStripes = 128
	// MaxSpans is the most bucketed spans that a tenant has.
	MaxSpans = 1024
)

// IsStripe reports whether a lane holds stripes, and so no keys.
func (l Lane) IsStripe() bool { return l >= FirstStripe }

// Span is a range of one tenant's lane 0 whose keys are stored in other lanes instead.
// It was empty when it was made, and stays as it is for good.
type Span struct {
	Range
	Lanes int
	// ShardBy, if a key holds it, ends the part of the key that is hashed.
	ShardBy string
	// VersionFloor is at or above every version that a key of the span had before.
	VersionFloor uint64
}

// Lane returns where a key of the span is stored. The hash is part of the disk format.
func (s *Span) Lane(key []byte) Lane {
	if s.ShardBy != "" {
		key, _, _ = bytes.Cut(key, []byte(s.ShardBy))
	}
	return Lane(1 + crc32.ChecksumIEEE(key)%uint32(s.Lanes))
}

// Keys returns the span's bounds as keys. An empty end means no bound.
func (s *Span) Keys() (start, end []byte) {
	_, _, start = s.Start.Decode()
	if _, lane, key := s.End.Decode(); lane == 0 {
		end = key
	}
	return start, end
}

// LanesOf returns the lanes that may hold keys of [start, end), which lies in the span.
func (s *Span) LanesOf(start, end []byte) []Lane {
	if entity, _, found := bytes.Cut(start, []byte(s.ShardBy)); found && s.ShardBy != "" {
		limit := PrefixEnd(start[:len(entity)+len(s.ShardBy)])
		if len(end) > 0 && bytes.Compare(end, limit) <= 0 {
			return []Lane{s.Lane(start)}
		}
	}
	lanes := make([]Lane, s.Lanes)
	for i := range lanes {
		lanes[i] = Lane(1 + i)
	}
	return lanes
}

// Spans are in order and do not overlap.
type Spans []Span

// Find returns the span that holds a position, or nil.
func (spans Spans) Find(p Position) *Span {
	i := sort.Search(len(spans), func(i int) bool { return p.Precedes(spans[i].End) })
	if i < len(spans) && spans[i].Holds(p) {
		return &spans[i]
	}
	return nil
}

// Within returns the spans that overlap a range.
func (spans Spans) Within(r Range) Spans {
	from := sort.Search(len(spans), func(i int) bool { return spans[i].End > r.Start })
	to := sort.Search(len(spans), func(i int) bool { return spans[i].Start >= r.End })
	if r.Empty() || from >= to {
		return nil
	}
	return spans[from:to:to]
}

// With returns the spans and some more, each once.
func (spans Spans) With(more ...Span) Spans {
	all := slices.Concat(spans, more)
	sort.Slice(all, func(i, j int) bool { return all[i].Start < all[j].Start })
	return slices.Compact(all)
}
