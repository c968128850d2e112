package metastore

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	maxAddressBytes = 260
	maxZoneBytes    = 63
)

var (
	hostForm = regexp.MustCompile(`^[A-Za-z0-9._:%-]+$`)
	zoneForm = regexp.MustCompile(`^[A-Za-z0-9._-]*$`)
)

// State returns the members, settings and remedies. Until the first controller
// has written them, the version is 0.
func (r Records) State(ctx context.Context) (*peerpb.ClusterState, Version, error) {
	state := new(peerpb.ClusterState)
	version, err := r.get(ctx, stateKey, state)
	return state, version, err
}

// SetState replaces the state, provided that it is still at a version.
func (r Records) SetState(ctx context.Context, state *peerpb.ClusterState, version Version) (Version, error) {
	return r.put(ctx, stateKey, state, &version)
}

// Member returns a node's entry in a state, or nil.
func Member(state *peerpb.ClusterState, node keyspace.NodeID) *peerpb.Member {
	member, _ := slicex.Find(state.GetMembers(), func(member *peerpb.Member) bool { return member.GetId() == uint64(node) })
	return member
}

// Removed reports whether a node has been a member, and is one no longer.
func Removed(state *peerpb.ClusterState, node keyspace.NodeID) bool {
	return node != 0 && uint64(node) <= state.GetLastNode() && Member(state, node) == nil
}

// CheckAddress returns an error unless a node can be dialled at the address.
func CheckAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	number, badPort := strconv.ParseUint(port, 10, 16)
	if err != nil || badPort != nil || number == 0 || len(address) > maxAddressBytes || !hostForm.MatchString(host) {
		return fmt.Errorf("%.80q is not HOST:PORT", address)
	}
	if net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("%q is an address to listen on; give one at which other nodes can reach it", address)
	}
	return nil
}

// CheckZone returns an error unless a zone may have the name, which can be empty.
func CheckZone(zone string) error {
	if len(zone) > maxZoneBytes || !zoneForm.MatchString(zone) {
		return fmt.Errorf("%.80q is not a zone's name, which is up to %d of A-Z, a-z, 0-9, '.', '_' and '-'", zone, maxZoneBytes)
	}
	return nil
}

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
	if len(state.GetTenancy().GetTenants()) == 0 {
		return nil
	}
	replicas := Settings(state).Replicas
	for _, stored := range state.GetTenancy().GetTenants() {
		t := placement.Tenancy{Tenant: keyspace.Tenant(stored.GetName()), Pin: pinsFrom[stored.GetPin()], Named: stored.GetNamed()}
		t.Nodes = slices.DeleteFunc(slicex.Numbers[keyspace.NodeID](stored.GetNodes()), func(node keyspace.NodeID) bool { return t.Named && Removed(state, node) })
		if t.Named && len(t.Nodes) < replicas {
			t.Nodes, t.Named = nil, false
		}
		all = append(all, t)
	}
	return all
}
