// Package auth decides who a caller is and what it may do. A Guard stands before
// every gRPC call and HTTP request of a node that has TLS, and leaves a Grant in the
// context. Which tenant an operation touches is known only to the data path, so
// that asks the Grant itself.
//
// Every node checks tokens against its own copy of their hashes, so no call waits
// for the controller.
package auth

import (
	"context"
	"sync/atomic"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// rank orders callers. Each may make all the calls of those below it.
type rank uint8

const (
	rankAnyone rank = iota
	rankTenant
	rankMonitor
	rankAdmin
	rankNode
)

// Grant is what one caller may do. A nil Grant, which is what a node without TLS
// gives everyone, allows all.
type Grant struct {
	name string
	rank rank
	// writable has the tenants that may be read, and says which may be written too.
	writable map[keyspace.Tenant]bool
	// ranges are those tenants' addresses, in order.
	ranges []keyspace.Range

	// lasts ends when the grant is withdrawn. For a token, revoked is set before that.
	lasts   context.Context
	revoked atomic.Bool
}

type grantKey struct{}

// From returns the grant of the caller behind a context.
func From(ctx context.Context) *Grant {
	grant, _ := ctx.Value(grantKey{}).(*Grant)
	return grant
}

// withGrant returns a context for calls made under a grant.
func withGrant(ctx context.Context, grant *Grant) context.Context {
	return context.WithValue(ctx, grantKey{}, grant)
}

// Name returns the token's name, or "cert:" and the certificate's. It is empty for nil.
func (g *Grant) Name() string {
	if g == nil {
		return ""
	}
	return g.name
}

// Allows reports whether the caller may read a tenant's keys or, with write, change
// them. It takes no lock, and is false from the moment that the token is revoked.
func (g *Grant) Allows(tenant string, write bool) bool {
	switch {
	case g == nil || g.rank == rankNode:
		return true
	case g.revoked.Load() || keyspace.Tenant(tenant) == keyspace.SystemTenant:
		return false
	case g.rank == rankAdmin:
		return true
	case tenant == "":
		tenant = string(keyspace.DefaultTenant)
	}
	writable, readable := g.writable[keyspace.Tenant(tenant)]
	return writable || readable && !write
}

// MayBeNode reports whether the caller is to be believed if it says that it is a node.
func (g *Grant) MayBeNode() bool { return g == nil || g.rank == rankNode }

func rankOf(token *pb.Token) rank {
	switch {
	case token.GetAdmin():
		return rankAdmin
	case token.GetMonitor():
		return rankMonitor
	}
	return rankTenant
}
