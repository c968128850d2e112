package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Isolating a tenant, by the planner or by an operator, only changes its entry in the
// state. The planner then makes the partitions fit.

var pinsFrom = map[pb.TenantPin]placement.Pin{
	pb.TenantPin_TENANT_PIN_ISOLATED: placement.PinnedIsolated,
	pb.TenantPin_TENANT_PIN_SHARED:   placement.PinnedShared,
}

// PinProto returns a pin as the API has it.
func PinProto(pin placement.Pin) pb.TenantPin {
	for stored, meant := range pinsFrom {
		if meant == pin {
			return stored
		}
	}
	return pb.TenantPin_TENANT_PIN_UNSPECIFIED
}

// tenanciesOf lets an operator's choice of nodes lapse once too many of them have been removed.
func tenanciesOf(state *peerpb.ClusterState) (all []placement.Tenancy) {
	for _, stored := range state.GetTenancy().GetTenants() {
		t := placement.Tenancy{Tenant: keyspace.Tenant(stored.GetName()), Pin: pinsFrom[stored.GetPin()], Named: stored.GetNamed()}
		for _, node := range stored.GetNodes() {
			if id := keyspace.NodeID(node); !t.Named || !metastore.Removed(state, id) {
				t.Nodes = append(t.Nodes, id)
			}
		}
		if len(t.Nodes) < ReplicasWanted {
			t.Nodes, t.Named = nil, false
		}
		all = append(all, t)
	}
	return all
}

func dropTenancy(state *peerpb.ClusterState, tenant keyspace.Tenant) {
	state.Tenancy = &peerpb.Tenancy{Tenants: slices.DeleteFunc(state.GetTenancy().GetTenants(), func(stored *peerpb.TenantPlacement) bool {
		return keyspace.Tenant(stored.GetName()) == tenant
	})}
}

func setTenancy(state *peerpb.ClusterState, t placement.Tenancy) error {
	if dropTenancy(state, t.Tenant); len(state.Tenancy.Tenants) >= placement.MaxTenancies {
		return refusal("%d tenants are isolated or pinned, which is the limit; free one with `kvctl tenant rejoin NAME --auto`", placement.MaxTenancies)
	}
	stored := &peerpb.TenantPlacement{Name: string(t.Tenant), Pin: PinProto(t.Pin), Named: t.Named}
	for _, node := range t.Nodes {
		stored.Nodes = append(stored.Nodes, uint64(node))
	}
	state.Tenancy.Tenants = append(state.Tenancy.Tenants, stored)
	slices.SortFunc(state.Tenancy.Tenants, func(a, b *peerpb.TenantPlacement) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return nil
}

// placeTenant carries out the planner's Isolate or Rejoin, unless an operator came first.
func (c *Controller) placeTenant(step placement.Step) error {
	return c.update(func(state *peerpb.ClusterState) error {
		layout := c.layout()
		t, _ := layout.TenancyOf(step.Tenant)
		switch {
		case t.Named || t.Pin == placement.PinnedShared || t.Pin == placement.PinnedIsolated && step.Action == placement.Rejoin:
			return errors.New("an operator has decided otherwise")
		case step.Action == placement.Rejoin:
			dropTenancy(state, step.Tenant)
			return nil
		case len(step.Nodes) > 0:
			if err := layout.CheckDedicatedNodes(step.Tenant, step.Nodes); err != nil {
				return err
			}
		}
		return setTenancy(state, placement.Tenancy{Tenant: step.Tenant, Pin: t.Pin, Nodes: step.Nodes})
	})
}

// Isolate pins a tenant as isolated, and waits until it is. Any nodes are in order.
func (c *Controller) Isolate(ctx context.Context, tenant keyspace.Tenant, nodes []keyspace.NodeID, send func(*pb.Progress)) error {
	wanted := placement.Tenancy{Tenant: tenant, Pin: placement.PinnedIsolated, Nodes: nodes, Named: len(nodes) > 0}
	why := "An operator has isolated it, so it gets partitions of its own."
	if wanted.Named {
		why = fmt.Sprintf("An operator has isolated it, so it gets partitions of its own, and %s to itself.", reason.NodeList(nodes))
	}
	err := c.pinTenant(ctx, tenant, placement.Isolate, why, func(state *peerpb.ClusterState, layout placement.Snapshot) error {
		was, _ := layout.TenancyOf(tenant)
		switch {
		case was.Pin == wanted.Pin && (!wanted.Named || was.Named && slices.Equal(was.Nodes, nodes)): // nodes named earlier stay
			return errUnchanged
		case !wanted.Named && !was.Named: // it keeps the nodes that it has earned
			return setTenancy(state, placement.Tenancy{Tenant: tenant, Pin: wanted.Pin, Nodes: was.Nodes})
		}
		if err := checkNamedNodes(layout, wanted); err != nil {
			return err
		}
		return setTenancy(state, wanted)
	})
	if err != nil {
		return err
	}
	// This order overrules earlier ones that hold a partition where it is.
	layout := c.layout()
	for _, p := range layout.Unisolated(wanted) {
		if wanted.Named && !p.OperatorMoved.IsZero() {
			if err := c.unpin(&peerpb.Pin{Partition: uint64(p.ID)}); err != nil {
				return err
			}
		}
	}
	return c.awaitIsolated(ctx, wanted, send)
}

func checkNamedNodes(layout placement.Snapshot, t placement.Tenancy) error {
	if !t.Named {
		return nil
	}
	for _, node := range t.Nodes {
		if err := checkTarget(layout, node); err != nil {
			return err
		}
	}
	if err := layout.CheckDedicatedNodes(t.Tenant, t.Nodes); err != nil {
		return refusal("tenant %s cannot have %s to itself: %v", t.Tenant, reason.NodeList(t.Nodes), err)
	}
	return nil
}

func (c *Controller) awaitIsolated(ctx context.Context, wanted placement.Tenancy, send func(*pb.Progress)) error {
	var watch stallWatch
	told := 0
	for c.ctx.Err() == nil {
		layout := c.layout()
		t, _ := layout.TenancyOf(wanted.Tenant)
		left := layout.Unisolated(wanted)
		own, gap := covering(layout, keyspace.TenantRange(wanted.Tenant))
		stalled := watch.stalled(time.Now(), len(left), layout.Running)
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
			return refusal("tenant %s is pinned as isolated, but that cannot be finished yet; the cluster goes on trying. %s", t.Tenant, c.Explain(left[0].Range.Start))
		case len(left) > 0 && len(left) != told:
			send(&pb.Progress{Message: fmt.Sprintf("%s left to split or move", plural(len(left), "partition"))})
		}
		if told = len(left); !syncx.Sleep(ctx, drainPoll) {
			return status.FromContextError(ctx.Err()).Err()
		}
	}
	return ErrNoController
}

// Rejoin ends a tenant's isolation. Unless automatic is set, it pins it as shared.
func (c *Controller) Rejoin(ctx context.Context, tenant keyspace.Tenant, automatic bool, send func(*pb.Progress)) error {
	after := "it will not be isolated, however big it gets"
	if automatic {
		after = "the cluster isolates it if it is big"
	}
	why := fmt.Sprintf("An operator has it share partitions and nodes; %s.", after)
	err := c.pinTenant(ctx, tenant, placement.Rejoin, why, func(state *peerpb.ClusterState, layout placement.Snapshot) error {
		switch was, listed := layout.TenancyOf(tenant); {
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

// pinTenant changes a tenant's entry and tells of it. The layout is taken inside the update,
// so that two tenants cannot be given one node.
func (c *Controller) pinTenant(
	ctx context.Context, tenant keyspace.Tenant, action placement.Action, why string, change func(*peerpb.ClusterState, placement.Snapshot) error,
) error {
	if err := c.awaitWarm(ctx); err != nil {
		return err
	}
	return c.amend(func(state *peerpb.ClusterState) ([]*pb.Event, error) {
		return []*pb.Event{aboutTenant(string(action), tenant, why)}, change(state, c.layout())
	})
}
