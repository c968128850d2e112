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

	"github.com/heatsink-kv/heatsink/internal/keyspace"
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
// which allows everything.
type Grant struct {
	name string
	rank rank
	// writable has a key for each tenant that the caller may read. The value says whether it may write too.
	writable map[keyspace.Tenant]bool
	// ranges holds the address ranges of those tenants, in order.
	ranges []keyspace.Range

	// lasts is cancelled when the grant is withdrawn. Revoking a token sets revoked, and then calls cancel.
	lasts   context.Context
	cancel  context.CancelFunc
	revoked atomic.Bool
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

// MayBeNode reports whether the caller may claim to be a node of the cluster.
func (g *Grant) MayBeNode() bool { return g == nil || g.rank == rankNode }
