package reason

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// BigTenant describes a tenant that takes much of the load or, if Size is set, holds much of the data.
type BigTenant struct {
	Tenant  keyspace.Tenant
	Traffic hotspot.Traffic
	Size    Bytes
	Share   Share
}

func (r BigTenant) template() string {
	if r.Size > 0 {
		return "Tenant {Tenant} holds {Size}, {Share} of all data."
	}
	return "Tenant {Tenant} takes {Traffic}, {Share} of all operations, and other tenants share its nodes."
}

// Isolated is why a tenant is isolated.
type Isolated struct{ Big Reason }

func (Isolated) template() string {
	return "{Big} It gets partitions of its own, so that its load can be placed apart from the other tenants'."
}

// Rejoined is why a tenant's isolation ends.
type Rejoined struct {
	Tenant keyspace.Tenant
	// Setting is nil if the tenant has cooled, as the other fields show.
	Setting Reason
	For     time.Duration
	Traffic hotspot.Traffic
}

func (r Rejoined) template() string {
	if r.Setting != nil {
		return "Tenant {Tenant} shares partitions and nodes again, because {Setting}."
	}
	return "Tenant {Tenant} has crowded no other for {For}, and now takes {Traffic}. It shares partitions and nodes again."
}

// SplitAtTenant is why a partition is split at an isolated tenant's edge. If Pieces is above 1, the
// tenant's part is also split by load.
type SplitAtTenant struct {
	Tenant    keyspace.Tenant
	Partition keyspace.PartitionID
	Pieces    int
	Traffic   hotspot.Traffic
}

func (r SplitAtTenant) template() string {
	const atEdge = "Tenant {Tenant} is isolated, and partition {Partition} reaches past it. Splitting that at the tenant's edge"
	if r.Pieces > 1 {
		return atEdge + ", and the tenant's part of it by load into {Pieces} pieces, since its {Traffic} are too much for one node."
	}
	return atEdge + "."
}

// Dedicated is why a tenant gets Count of the cluster's nodes to itself.
type Dedicated struct {
	Trigger      Reason
	Tenant       keyspace.Tenant
	Nodes        []keyspace.NodeID
	Count, OutOf int
}

func (Dedicated) template() string {
	return "{Trigger} The load of tenant {Tenant} would fill {Count} of the {OutOf} nodes, so it gets {Nodes} to itself."
}

// Undedicated is why a tenant gives its dedicated nodes back. Trigger may be nil.
type Undedicated struct {
	Trigger, Because Reason
	Tenant           keyspace.Tenant
	Nodes            []keyspace.NodeID
}

func (Undedicated) template() string {
	return "{Trigger} Tenant {Tenant} gives back {Nodes}, because {Because}. It keeps partitions of its own."
}

// NodeLeaving is a trigger for a change of dedicated nodes.
const NodeLeaving Fixed = "A node is leaving."

// HalfIdle is a trigger for a change of dedicated nodes.
type HalfIdle struct{ For time.Duration }

func (HalfIdle) template() string {
	return "The tenant's load has needed less than half of its nodes for {For}."
}

// MoreReplicas is a trigger for changing a tenant's dedicated nodes.
const MoreReplicas Fixed = "The setting replicas now asks for more nodes than the tenant has to itself."

// TenantWork is a trigger for a change of dedicated nodes.
type TenantWork struct {
	Tenant keyspace.Tenant
	Share  Share
}

func (TenantWork) template() string { return "Tenant {Tenant} causes {Share} of all work." }

// These clauses say why an isolated tenant has no dedicated nodes.
const (
	DiskNearlyFull Fixed = "a disk is nearly full, and replicas must be free to leave it"
	BeingMeasured  Fixed = "its load is being measured"
	LoadTooRecent  Fixed = "its load has not held for long enough"
	BelowHotFloor  Fixed = "its load is below the hot-floor"
	DisksTooSmall  Fixed = "the disks have too little room"
)

// TooFewNodes is a clause on a cluster that is too small to dedicate any nodes.
type TooFewNodes struct{ Needed, Nodes int }

func (TooFewNodes) template() string {
	return "dedicating nodes needs at least {Needed} that are usable and not another tenant's, and there are {Nodes}"
}

// EarnedTooFew is a clause on a tenant whose load would not fill a node for each replica.
type EarnedTooFew struct {
	Earned   float64
	Replicas int
}

func (EarnedTooFew) template() string {
	return "its load would fill {Earned} nodes, and its replicas need {Replicas}"
}

// EarnedTooMany is a clause on a tenant whose load would leave the others too few nodes.
type EarnedTooMany struct {
	Earned          float64
	Nodes, Replicas int
}

func (EarnedTooMany) template() string {
	return "its load would fill {Earned} of {Nodes} nodes, which would leave fewer than {Replicas} for the other tenants"
}

// TooFewZones is a clause on nodes that cannot be divided without losing a zone.
type TooFewZones struct{ Zones int }

func (TooFewZones) template() string {
	return "it and the other tenants could not both stay evenly spread over {Zones} zones"
}

// NoNodeInPool is a note on a partition whose misplaced replica has nowhere to go.
const NoNodeInPool Fixed = "It has a replica on the wrong side of a tenant's isolation, and no node on the right side can take that yet."

// Misplaced is why a tenant's replica moves onto its dedicated nodes or, if Foreign is set, why
// another tenant's replica moves off them.
type Misplaced struct {
	Tenant    keyspace.Tenant
	Nodes     []keyspace.NodeID
	Partition keyspace.PartitionID
	Size      Bytes
	From, To  keyspace.NodeID
	Foreign   bool
}

func (r Misplaced) template() string {
	if r.Foreign {
		return "Tenant {Tenant} has {Nodes} to itself. Moving the replica of partition {Partition} ({Size}), which is not its own, from node {From} to node {To}."
	}
	return "Tenant {Tenant} has {Nodes} to itself. Moving the replica of its partition {Partition} ({Size}) from node {From} to node {To}."
}
