package auth

import (
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A partition's bounds and its spans are keys, which often belong to another tenant. So each route
// that a caller is shown is clipped to the part from the first to the last of the caller's own
// tenants in that partition. Clipped routes overlap only where the true ones do, and they cover
// every key that the caller may touch, so the caller routes as well as it would with the whole map.

// seesAllKeys is true for callers that can see all partitions' bounds through the Admin service anyway.
func (g *Grant) seesAllKeys() bool { return g == nil || g.rank >= rankMonitor }

// Visible returns the routes as the caller may see them. It does not change its argument.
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

// ownPart returns the smallest range that holds all of the caller's addresses in [start, end).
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

// trimHints clips the routes in results' hints. It replaces each such result with a copy, since
// a result may be shared with other callers.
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
