package metastore

import (
	"slices"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// ReplicasWanted is how many voters each partition has, given enough nodes.
const ReplicasWanted = 3

// The functions below decode the parts of the cluster state that both the controller and each
// node's agent read.

// ActiveVersion returns the protocol that the members of a cluster use.
func ActiveVersion(state *peerpb.ClusterState) version.Protocol {
	return version.Stored(state.GetActiveVersion())
}

// NextVersion returns the protocol that an upgrade is heading for, or else the active one.
func NextVersion(state *peerpb.ClusterState) version.Protocol {
	return max(version.Stored(state.GetNextVersion()), ActiveVersion(state))
}

// Settings returns the value of every setting, with defaults for those that no operator has set.
func Settings(state *peerpb.ClusterState) settings.Settings {
	return settings.Overrides(state.GetSettings()).Resolve()
}

var pinsFrom = map[pb.TenantPin]placement.Pin{
	pb.TenantPin_TENANT_PIN_ISOLATED: placement.PinnedIsolated,
	pb.TenantPin_TENANT_PIN_SHARED:   placement.PinnedShared,
}

// PinProto converts an operator's choice for a tenant into the API's form.
func PinProto(pin placement.Pin) pb.TenantPin {
	for stored, meant := range pinsFrom {
		if meant == pin {
			return stored
		}
	}
	return pb.TenantPin_TENANT_PIN_UNSPECIFIED
}

// Tenancies returns the tenants that are isolated or pinned. An operator's choice of nodes lapses
// once too few of those nodes are still members.
func Tenancies(state *peerpb.ClusterState) (all []placement.Tenancy) {
	for _, stored := range state.GetTenancy().GetTenants() {
		t := placement.Tenancy{Tenant: keyspace.Tenant(stored.GetName()), Pin: pinsFrom[stored.GetPin()], Named: stored.GetNamed()}
		t.Nodes = slices.DeleteFunc(slicex.Numbers[keyspace.NodeID](stored.GetNodes()), func(node keyspace.NodeID) bool { return t.Named && Removed(state, node) })
		if len(t.Nodes) < ReplicasWanted {
			t.Nodes, t.Named = nil, false
		}
		all = append(all, t)
	}
	return all
}
