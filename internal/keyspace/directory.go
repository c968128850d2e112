package keyspace

import (
	"slices"
	"sort"
)

// Directory is the newest known routes, sorted and without overlaps, but perhaps
// with gaps. It is never changed in place, so it can be shared freely.
type Directory []Route

// Find returns the route that holds a position, or nil in a gap.
func (d Directory) Find(p Position) *Route {
	i := sort.Search(len(d), func(i int) bool { return p.Precedes(d[i].Range.End) })
	if i < len(d) && d[i].Range.Holds(p) {
		return &d[i]
	}
	return nil
}

// SpanAt returns the bucketed span that holds a position of lane 0, if one is known.
func (d Directory) SpanAt(p Position) *Span {
	if route := d.Find(p); route != nil {
		return route.Spans.Find(p)
	}
	return nil
}

// Home returns the address at which a key is stored, as far as is known. For a salted
// counter, that is where its own record is.
func (d Directory) Home(tenant Tenant, key []byte) Address {
	address := Encode(tenant, 0, key)
	if span := d.SpanAt(Position{Address: address}); span != nil {
		return Encode(tenant, span.Lane(key), key)
	}
	return address
}

// With returns the directory with whatever is news in routes, and whether there
// was any. A newer descriptor drops all older ones that it overlaps.
func (d Directory) With(routes ...Route) (Directory, bool) {
	changed := false
	for _, route := range routes {
		from := sort.Search(len(d), func(i int) bool { return d[i].Range.End > route.Range.Start })
		to := sort.Search(len(d), func(i int) bool { return d[i].Range.Start >= route.Range.End })
		if route.Range.Empty() {
			continue
		}
		route, news := newest(route, d[from:to])
		if !news {
			continue
		}
		if !changed {
			d, changed = slices.Clone(d), true
		}
		d = slices.Replace(d, from, to, route)
	}
	return d, changed
}

// newest combines a route with the known ones that it overlaps. Descriptor and
// leader age separately: one by epoch, the other by term.
func newest(route Route, known []Route) (Route, bool) {
	for _, old := range known {
		if old.ID != route.ID {
			if old.Epoch >= route.Epoch {
				return route, false
			}
			continue
		}
		newLeader := route.Leader != 0 && (route.Term > old.Term || old.Leader == 0)
		if !newLeader {
			route.Leader, route.Term = old.Leader, old.Term
		}
		if old.Epoch >= route.Epoch {
			// The older descriptor may overlap more than this one route.
			route.Descriptor = old.Descriptor
			return route, newLeader && len(known) == 1
		}
	}
	return route, true
}

// Gaps returns the parts of within that no route covers.
func (d Directory) Gaps(within Range) []Range {
	var gaps []Range
	at := within.Start
	for _, route := range d {
		if !route.Range.Overlaps(within) {
			continue
		}
		if route.Range.Start > at {
			gaps = append(gaps, Range{Start: at, End: route.Range.Start})
		}
		at = route.Range.End
	}
	if at < within.End {
		gaps = append(gaps, Range{Start: at, End: within.End})
	}
	return gaps
}
