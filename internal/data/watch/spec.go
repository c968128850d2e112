package watch

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Keys is the keys [Start, End) of a tenant. An empty End means no bound.
type Keys struct {
	Tenant     keyspace.Tenant
	Start, End string
}

// Request is a watch that has been checked.
type Request struct {
	Keys
	KeysOnly, ChangesOnly bool
	// resumed is what the request's cursor says, or nil.
	resumed *cursor
}

// Parse checks a request. Its error names the field that is wrong.
func Parse(r *pb.WatchRequest) (Request, error) {
	scan, err := route.NewScan(r.Tenant, r.Prefix, r.Start, r.End)
	switch {
	case err != nil:
		return Request{}, err
	case len(r.Key) > operation.MaxKeyBytes:
		return Request{}, fmt.Errorf("key is %d bytes; the limit is %d", len(r.Key), operation.MaxKeyBytes)
	case len(r.Key) > 0 && len(r.Prefix)+len(r.Start)+len(r.End) > 0:
		return Request{}, errors.New("key cannot be combined with prefix, start or end")
	case len(r.Key) > 0:
		scan.Start, scan.End = r.Key, append(slices.Clip(r.Key), 0)
	case len(scan.End) > 0 && bytes.Equal(scan.Start, scan.End):
		return Request{}, errors.New("start equals end, so the range [start, end) has no key to watch")
	}
	request := Request{Keys: Keys{scan.Tenant, string(scan.Start), string(scan.End)}, KeysOnly: r.KeysOnly, ChangesOnly: r.ChangesOnly}
	if r.Cursor != "" {
		request.resumed, err = parseCursor(request.Keys, r.Cursor)
	}
	return request, err
}

// inLane returns the addresses that the keys would have in one lane.
func (k Keys) inLane(lane keyspace.Lane) keyspace.Range {
	return keyspace.KeyRange(k.Tenant, lane, []byte(k.Start), []byte(k.End))
}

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
