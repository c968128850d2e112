// Package auth decides who a caller is and what it may do. On a node that has TLS, a Guard checks
// every gRPC call and HTTP request, and puts the caller's Grant into the context. Only the data
// path knows which tenant an operation touches, so it checks the tenant against the Grant itself.
//
// Every node checks tokens against its own copy of their hashes, so no call waits
// for the controller.
package auth

import (
	"context"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// rank orders callers. A caller may make every call that a lower rank may make.
type rank uint8

const (
	rankAnyone rank = iota
	rankTenant
	rankMonitor
	rankAdmin
	rankNode
)

// Grant holds one caller's permissions. A node without TLS gives every caller the nil Grant,
// which allows everything. So does a node that is not locked yet, to a caller without credentials.
type Grant struct {
	name string
	rank rank
	// writable has a key for each tenant that the caller may read. The value says whether it may write too.
	writable map[keyspace.Tenant]bool
	// ranges holds the address ranges of those tenants and of their numbered ones, in order.
	ranges []keyspace.Range

	// lasts is cancelled when the grant is withdrawn.
	lasts  context.Context
	cancel context.CancelFunc
	// ended is set once a token's secret is revoked or has expired. Only then may why be read.
	ended atomic.Bool
	why   error
	// used is set by each use, and cleared by the keyring when it notes the time.
	used atomic.Bool
}

// end withdraws a token's grant. The keyring calls it with its lock held.
func (g *Grant) end(why error) {
	if !g.ended.Load() {
		g.why = why
		g.ended.Store(true)
		g.cancel()
	}
}

// noteUse nearly always just reads, so the callers that share a token do not contend.
func (g *Grant) noteUse() {
	if !g.used.Load() {
		g.used.Store(true)
	}
}

type grantKey struct{}

// From returns the grant that a call's context carries.
func From(ctx context.Context) *Grant {
	grant, _ := ctx.Value(grantKey{}).(*Grant)
	return grant
}

// Name returns the token's name, or "cert:" followed by the certificate's name. A nil Grant has none.
func (g *Grant) Name() string {
	if g == nil {
		return ""
	}
	return g.name
}

// Allows reports whether the caller may read a tenant's keys or, with write, change
// them. It takes no lock, and is false from the moment that the token is revoked or expires.
func (g *Grant) Allows(tenant string, write bool) bool {
	if g == nil || g.rank == rankNode {
		return true
	}
	g.noteUse()
	switch {
	case g.ended.Load() || keyspace.Tenant(tenant) == keyspace.SystemTenant:
		return false
	case g.rank == rankAdmin:
		return true
	case tenant == "":
		tenant = string(keyspace.DefaultTenant)
	}
	owner, _ := keyspace.Tenant(tenant).Owner()
	writable, readable := g.writable[owner]
	return writable || readable && !write
}

// MayBeNode reports whether the caller may claim to be a node of the cluster.
func (g *Grant) MayBeNode() bool { return g == nil || g.rank == rankNode }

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
