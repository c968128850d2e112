package reason

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// These clauses say why nothing is moved off an overloaded node.
const (
	LoadChanging    Fixed = "its load has just changed, and is being measured anew"
	StepsPending    Fixed = "the planner is waiting for earlier steps to finish or for the figures to settle"
	JustSplit       Fixed = "its partitions were split only a moment ago"
	TooLittleExcess Fixed = "no move helps, and what is left is too little to be worth another partition"
	NoMoveHelps     Fixed = "any move would only make another node as busy"
	NoNodeForLoad   Fixed = "no other node can take load"
)

// Unharmed is a clause on an overloaded node whose callers are no worse off for it.
type Unharmed struct {
	Now    hotspot.Heat
	Before Rate
	Left   time.Duration
}

func (Unharmed) template() string {
	return "the cluster serves {Now} operations a second, against {Before} when its load was last even, so a step would gain little. " +
		"The load is evened out if it stays like this for another {Left}"
}

// CopyDoesNotPay is a clause on an overloaded node that only a copy would relieve.
type CopyDoesNotPay struct{ Takes, Lasted time.Duration }

func (CopyDoesNotPay) template() string {
	return "copying a replica takes about {Takes}, and load that has lasted {Lasted} may be gone before that pays"
}

// NotTheBottleneck is a clause on a mildly overloaded node that only a large copy would relieve.
type NotTheBottleneck struct{ Busiest keyspace.NodeID }

func (NotTheBottleneck) template() string {
	return "node {Busiest} is far busier, so a large copy would gain little, and would slow nodes that are short of CPU"
}

// HeatMovesOn is a clause on an overloaded node whose heat is not expected to stay.
type HeatMovesOn struct{ Stayed time.Duration }

func (HeatMovesOn) template() string {
	return "the last heat moved on after {Stayed}, which is too soon for a split or a move to pay"
}

// These clauses say why a partition is not split for its load.
const (
	SequenceInLanes    Fixed = "its lanes take a sequence, which is spread already"
	NoNodeForPiece     Fixed = "no other node would be better off with a part of it"
	SequenceMovesOn    Fixed = "its new keys keep rising or falling, and would soon all be on one side of any boundary"
	OnlyFutileBoundary Fixed = "any boundary that shares its load would fall among reads of keys that do not exist, or inside one sequential scan"
	TooFewSamples      Fixed = "too few of its requests were sampled to choose a boundary"
)

// OneScan is a clause on a partition whose load is mostly one sequential scan.
type OneScan struct{ Share Share }

func (OneScan) template() string {
	return "{Share} of its load is one sequential scan, which reads one partition at a time however many there are"
}

// AbsentKeys is a clause on a partition whose load is mostly reads that find nothing.
type AbsentKeys struct{ Share Share }

func (AbsentKeys) template() string { return "{Share} of its load is reads of keys that do not exist" }

// CrossingScans is a clause on a partition in which every split key would divide many scans.
type CrossingScans struct{ Share Share }

func (CrossingScans) template() string {
	return "scans, up to {Share} of its load, would cross any new boundary and have to be run twice"
}

// OneKey is a clause on a partition whose load is mostly on one key.
type OneKey struct {
	Key   keyspace.Address
	Share Share
}

func (OneKey) template() string {
	return "{Share} of its load is at {Key}, and no boundary divides one key"
}

// BusyNode says how much busier than the mean a node is. ByReplication says that Ratio counts
// the writes that the node replicates, and not only the requests that it answers. If the node is
// dedicated to Tenant, the mean is that of the tenant's nodes.
type BusyNode struct {
	Node           keyspace.NodeID
	Ratio          Ratio
	Answered, Mean Rate
	ByReplication  bool
	Tenant         keyspace.Tenant
}

func (r BusyNode) template() string {
	of := ""
	if r.Tenant != "" {
		of = " of tenant {Tenant}'s nodes"
	}
	if r.ByReplication {
		return "Node {Node} works {Ratio} as hard as the mean" + of + ", counting the writes that it replicates."
	}
	return "Node {Node} carries {Ratio} the mean load" + of + ": {Answered} against {Mean} operations a second."
}

// MoveForLoad is why leadership, a replica or both move off an overloaded node.
type MoveForLoad struct {
	Busy               BusyNode
	Partition          keyspace.PartitionID
	Traffic            hotspot.Traffic
	From, To           keyspace.NodeID
	FromAfter, ToAfter Ratio
	Copies, Leads      bool
}

func (r MoveForLoad) template() string {
	what := "leadership"
	if r.Copies && r.Leads {
		what = "its replica and leadership"
	} else if r.Copies {
		what = "its replica"
	}
	return "{Busy} Moving " + what + " of partition {Partition} ({Traffic}) to node {To} should bring node {From} to {FromAfter} and node {To} to {ToAfter}."
}

// SplitForLoad is why a partition is split into pieces that get the given shares of its load.
type SplitForLoad struct {
	Busy              BusyNode
	Partition         keyspace.PartitionID
	Traffic           hotspot.Traffic
	Pieces            int
	Shares            []Share
	FirstKey, LastKey keyspace.Address
}

func (r SplitForLoad) template() string {
	how := "into {Pieces} pieces ({Shares}), with the first boundary at {FirstKey} and the last at {LastKey}"
	if r.Pieces == 2 {
		how = "at {FirstKey}, into {Shares}"
	}
	return "{Busy} Partition {Partition} takes {Traffic}, and moving all of it would not even the load. Splitting it by load " + how + ", so that it can be shared."
}

// ReadHotRange is why all replicas of a partition answer its reads.
type ReadHotRange struct {
	Busy      BusyNode
	Partition keyspace.PartitionID
	Traffic   hotspot.Traffic
	NotSplit  Reason
	Replicas  int
}

func (ReadHotRange) template() string {
	return "{Busy} Partition {Partition} takes {Traffic} and is not being split, because {NotSplit}. All {Replicas} of its replicas will answer its reads."
}
