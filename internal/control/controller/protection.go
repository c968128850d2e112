package controller

import (
	"context"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxProtected bounds the state, which every node gets whole.
const maxProtected = 4096

// CheckUnprotected refuses a tenant that is protected.
func (ts *Tenants) CheckUnprotected(tenant keyspace.Tenant) error {
	return purge.ProtectedIn(ts.view.currentState()).Check(tenant)
}

// Protect sets or lifts a tenant's protection, and waits for the nodes to learn of that.
func (c *Controller) Protect(ctx context.Context, tenant keyspace.Tenant, lift bool) (*pb.ProtectTenantResponse, error) {
	event := aboutTenant("protect", tenant, "An operator protected it from deletion, from a restore that replaces its keys, and from FLUSHALL and FLUSHDB.")
	if lift {
		event = aboutTenant("protect", tenant, "An operator lifted its protection.")
	}
	changed := false
	err := c.store.update(func(state *peerpb.ClusterState) error {
		protected := state.GetTenancy().GetProtected()
		switch at, found := slices.BinarySearch(protected, string(tenant)); {
		case found != lift:
			return errUnchanged
		case lift:
			protected = slices.Delete(protected, at, at+1)
		case len(protected) >= maxProtected:
			return refusal("%d tenants are protected, which is the limit; free one with `kvctl tenant unprotect NAME`", maxProtected)
		default:
			protected = slices.Insert(protected, at, string(tenant))
		}
		state.Tenancy, changed = &peerpb.Tenancy{Tenants: state.GetTenancy().GetTenants(), Protected: protected}, true
		return nil
	}, by(ctx, event))
	if err != nil {
		return nil, err
	}
	return &pb.ProtectTenantResponse{Changed: changed, UnconfirmedNodes: c.Tokens.confirm(ctx)}, nil
}
