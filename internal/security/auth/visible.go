package auth

import (
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A partition's bounds and its spans are keys, and often another tenant's. So a
// caller is told of each partition only from the first to the last of its own tenants
// there. Such routes overlap only where the true ones do, and cover all that the
// caller may touch, so it finds its way as well as with the whole map.

// seesAllKeys holds for those to whom the Admin service shows the same.
func (g *Grant) seesAllKeys() bool { return g == nil || g.rank >= rankMonitor }

// Visible returns what the caller may know of routes, which it leaves unchanged.
func (g *Grant) Visible(routes []*pb.Route) []*pb.Route {
	if g.seesAllKeys() {
		return routes
	}
	var shown []*pb.Route
	for _, route := range routes {
		whole := route.GetPartition()
		own := g.ownPart(whole.GetStart(), whole.GetEnd())
		if own.Empty() {
			continue
		}
		part := &pb.Descriptor{Id: whole.Id, Start: []byte(own.Start), End: []byte(own.End), Epoch: whole.Epoch, Replicas: whole.Replicas}
		for _, span := range whole.Spans {
			if !g.ownPart(span.Start, span.End).Empty() { // a span lies within one tenant
				part.Spans = append(part.Spans, span)
			}
		}
		shown = append(shown, &pb.Route{Partition: part, Leader: route.Leader, Term: route.Term, OmittedEpoch: route.OmittedEpoch})
	}
	return shown
}

// ownPart returns the least range that has all the caller's addresses in [start, end).
func (g *Grant) ownPart(start, end []byte) keyspace.Range {
	whole := keyspace.Range{Start: keyspace.Address(start), End: keyspace.Address(end)}
	var own keyspace.Range
	for _, tenant := range g.ranges {
		switch part := tenant.Intersect(whole); {
		case part.Empty():
		case own.Empty():
			own = part
		default:
			own.End = part.End
		}
	}
	return own
}

// trimHints replaces the results that carry routes, since a result may be shared
// with other callers.
func (g *Grant) trimHints(results []*pb.Result) {
	if g.seesAllKeys() {
		return
	}
	for i, result := range results {
		if routes := result.GetHint().GetRoutes(); len(routes) > 0 {
			results[i] = proto.CloneOf(result)
			results[i].Hint.Routes = g.Visible(routes)
		}
	}
}
