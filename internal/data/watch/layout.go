package watch

import (
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// layout says where some keys are stored, as far as is known. It is never changed in place.
type layout struct {
	// spans are the bucketed ones among the keys.
	spans keyspace.Spans
	// ranges has the keys' addresses in lane 0, and then in each lane of those spans.
	ranges []keyspace.Range
}

func (k Keys) unbucketed() layout { return layout{ranges: []keyspace.Range{k.inLane(0)}} }

// withSpans returns a layout that also has those of some spans that lie among the keys, and whether any was new.
func (k Keys) withSpans(l layout, spans keyspace.Spans) (layout, bool) {
	news := slices.DeleteFunc(slices.Clone(spans.Within(l.ranges[0])), func(s keyspace.Span) bool {
		return l.spans.Find(keyspace.Position{Address: s.Start}) != nil
	})
	if len(news) == 0 {
		return l, false
	}
	next := layout{spans: l.spans.With(news...), ranges: l.ranges[:1:1]}
	var used [keyspace.MaxLanes + 1]bool
	for _, span := range next.spans {
		for _, lane := range span.LanesOf([]byte(k.Start), []byte(k.End)) {
			used[lane] = true
		}
		if k.End == k.Start+"\x00" {
			clear(used[:])
			used[span.Lane([]byte(k.Start))] = true
		}
	}
	for lane, isUsed := range used {
		if isUsed {
			next.ranges = append(next.ranges, k.inLane(keyspace.Lane(lane)))
		}
	}
	return next, true
}

// explains reports whether an address is in lane 0, or is where a known span puts its key. Until a watch knows
// a key's span, it may yet have to show that the key was deleted from lane 0, which must come first.
func (l layout) explains(a keyspace.Address) bool {
	if l.ranges[0].Contains(a) {
		return true
	}
	tenant, lane, key := a.Decode()
	span := l.spans.Find(keyspace.Position{Address: keyspace.Encode(tenant, 0, key)})
	return span != nil && span.Lane(key) == lane
}
