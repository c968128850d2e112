package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Isolating a tenant, whether the planner or an operator does it, only changes the tenant's entry
// in the state. The planner then splits and moves partitions to match.

// Isolate pins a tenant as isolated, and waits until it is. The nodes, if any are given, must be sorted.
func (ts *Tenants) Isolate(ctx context.Context, tenant keyspace.Tenant, nodes []keyspace.NodeID, send func(*pb.Progress)) error {
	wanted := placement.Tenancy{Tenant: tenant, Pin: placement.PinnedIsolated, Nodes: nodes, Named: len(nodes) > 0}
	event := aboutTenant(placement.Isolate, tenant, "An operator has isolated it, so it gets partitions of its own.")
	if wanted.Named {
		event.Why = reason.Format("An operator has isolated it, so it gets partitions of its own, and %s to itself.", nodes)
	}
	err := ts.changeTenancy(ctx, event, func(state *peerpb.ClusterState, snapshot placement.Snapshot) error {
		was, _ := snapshot.TenancyOf(tenant)
		switch {
		case was.Pin == wanted.Pin && (!wanted.Named || was.Named && slices.Equal(was.Nodes, nodes)): // nodes named earlier stay
			return errUnchanged
		case !wanted.Named && !was.Named: // the tenant keeps any nodes that the planner has dedicated to it
			return setTenancy(state, placement.Tenancy{Tenant: tenant, Pin: wanted.Pin, Nodes: was.Nodes})
		}
		if err := checkNamedNodes(snapshot, wanted); err != nil {
			return err
		}
		return setTenancy(state, wanted)
	})
	if err != nil {
		return err
	}
	// This command overrules earlier ones that keep a partition where it is.
	snapshot := ts.snapshots.unloaded()
	for _, p := range snapshot.Unisolated(wanted) {
		if wanted.Named && !p.OperatorMoved.IsZero() {
			if err := ts.constraints.remove(&peerpb.Constraint{Partition: uint64(p.ID)}); err != nil {
				return err
			}
		}
	}
	return ts.awaitIsolated(ctx, wanted, send)
}

func checkNamedNodes(snapshot placement.Snapshot, t placement.Tenancy) error {
	if !t.Named {
		return nil
	}
	for _, node := range t.Nodes {
		if err := checkTarget(snapshot, node); err != nil {
			return err
		}
	}
	if err := snapshot.CheckDedicatedNodes(t.Tenant, t.Nodes); err != nil {
		return refusal("tenant %s cannot have %s to itself: %v", t.Tenant, reason.NodeList(t.Nodes), err)
	}
	return nil
}

func (ts *Tenants) awaitIsolated(ctx context.Context, wanted placement.Tenancy, send func(*pb.Progress)) error {
	var watch stallWatch
	told := 0
	for ts.term.ctx.Err() == nil {
		snapshot := ts.snapshots.unloaded()
		t, _ := snapshot.TenancyOf(wanted.Tenant)
		left := snapshot.Unisolated(wanted)
		own, gap := covering(snapshot, keyspace.TenantRange(wanted.Tenant))
		stalled := watch.stalled(time.Now(), len(left), snapshot.Running)
		switch {
		case t.Pin != wanted.Pin || wanted.Named && !slices.Equal(t.Nodes, wanted.Nodes):
			return status.Errorf(codes.Aborted, "another command has changed the isolation of tenant %s", wanted.Tenant)
		case len(left) == 0 && gap == nil:
			result := fmt.Sprintf("tenant %s is isolated, in %s of its own", t.Tenant, plural(len(own), "partition"))
			if t.Named {
				result += " on " + reason.NodeList(t.Nodes)
			}
			send(&pb.Progress{Message: result})
			return nil
		case stalled && len(left) == 0:
			return refusal("tenant %s is pinned as isolated, but %s", t.Tenant, status.Convert(gap).Message())
		case stalled:
			return refusal("tenant %s is pinned as isolated, but that cannot be finished yet; the cluster goes on trying. %s", t.Tenant, ts.snapshots.executor.Explain(left[0].Range.Start))
		case len(left) > 0 && len(left) != told:
			send(&pb.Progress{Message: fmt.Sprintf("%s left to split or move", plural(len(left), "partition"))})
		}
		if told = len(left); !syncx.Sleep(ctx, drainPoll) {
			return status.FromContextError(ctx.Err()).Err()
		}
	}
	return ErrNoController
}

// Rejoin ends a tenant's isolation. Unless automatic is set, it also pins the tenant as shared.
func (ts *Tenants) Rejoin(ctx context.Context, tenant keyspace.Tenant, automatic bool, send func(*pb.Progress)) error {
	after := "it will not be isolated, however big it gets"
	if automatic {
		after = "the cluster isolates it if it is big"
	}
	event := aboutTenant(placement.Rejoin, tenant, "An operator has set it to share partitions and nodes with other tenants; %s.", after)
	err := ts.changeTenancy(ctx, event, func(state *peerpb.ClusterState, snapshot placement.Snapshot) error {
		switch was, listed := snapshot.TenancyOf(tenant); {
		case automatic && !listed || !automatic && was.Pin == placement.PinnedShared:
			return errUnchanged
		case automatic:
			dropTenancy(state, tenant)
			return nil
		}
		return setTenancy(state, placement.Tenancy{Tenant: tenant, Pin: placement.PinnedShared})
	})
	if err == nil {
		send(&pb.Progress{Message: fmt.Sprintf("tenant %s shares nodes, and its partitions merge with others as they cool; %s", tenant, after)})
	}
	return err
}

// changeTenancy changes a tenant's entry and emits an event. It takes the snapshot inside the
// update, so that one node cannot be dedicated to two tenants.
func (ts *Tenants) changeTenancy(ctx context.Context, event metastore.Event, change func(*peerpb.ClusterState, placement.Snapshot) error) error {
	if err := ts.term.awaitWarm(ctx); err != nil {
		return err
	}
	return ts.store.update(func(state *peerpb.ClusterState) error { return change(state, ts.snapshots.unloaded()) }, by(ctx, event))
}

func setTenancy(state *peerpb.ClusterState, t placement.Tenancy) error {
	if dropTenancy(state, t.Tenant); len(state.Tenancy.Tenants) >= placement.MaxTenancies {
		return refusal("%d tenants are isolated or pinned, which is the limit; free one with `kvctl tenant rejoin NAME --auto`", placement.MaxTenancies)
	}
	stored := &peerpb.TenantPlacement{Name: string(t.Tenant), Pin: metastore.PinProto(t.Pin), Named: t.Named, Nodes: slicex.Numbers[uint64](t.Nodes)}
	state.Tenancy.Tenants = append(state.Tenancy.Tenants, stored)
	slices.SortFunc(state.Tenancy.Tenants, func(a, b *peerpb.TenantPlacement) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return nil
}

func dropTenancy(state *peerpb.ClusterState, tenant keyspace.Tenant) {
	state.Tenancy = &peerpb.Tenancy{Tenants: slices.DeleteFunc(state.GetTenancy().GetTenants(), func(stored *peerpb.TenantPlacement) bool {
		return keyspace.Tenant(stored.GetName()) == tenant
	}), Protected: state.GetTenancy().GetProtected()}
}
