package placement

import (
	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// Action is what a step does, named as in events.
type Action string

const (
	// AddReplica adds a learner on To, unless there is one, and promotes it.
	AddReplica Action = "add-replica"
	// RemoveReplica removes the replica on From, which is not the leader.
	RemoveReplica Action = "remove-replica"
	// MoveReplica adds a replica on To and removes that on From. In between, To
	// becomes the leader if Lead is set or if From was the leader.
	MoveReplica Action = "move-replica"
	// MoveLeader transfers leadership from From to the voter on To.
	MoveLeader Action = "move-leader"
	// Split splits the partition at every address of SplitAt.
	Split Action = "split"
	// Merge has the partition absorb Right, whose replicas are on the same nodes.
	Merge Action = "merge"
	// SpreadReads lets nodes other than the leader answer reads of Key or, if that
	// is empty, of Range.
	SpreadReads Action = "spread-reads"
	// FunnelWrites has nodes other than the leader gather the writes of Key.
	FunnelWrites Action = "funnel-writes"
	// Release ends SpreadReads or FunnelWrites.
	Release Action = "release"
	// Salt spreads the counter at Key over stripes.
	Salt Action = "salt"
	// Unsalt folds the stripes back into the counter.
	Unsalt Action = "unsalt"
	// Bucket has the partition hash an empty part of Within over lanes. That is the part
	// ahead of the sequence from Earlier to Later or, if those are empty, all of Within.
	Bucket Action = "bucket"
	// Isolate marks Tenant as isolated, with Nodes as its dedicated nodes. Later steps split
	// and move the partitions.
	Isolate Action = "isolate"
	// Rejoin ends Tenant's isolation.
	Rejoin Action = "rejoin"
)

// Step is one change to the cluster. It is plain data, so that it can be recorded
// before it starts and finished by another controller.
type Step struct {
	Action Action
	// The step holds only while Partition is at Epoch, its own changes aside.
	// Steps with a Key or a Tenant, SpreadReads and Release hold at any epoch.
	Partition keyspace.PartitionID
	Epoch     keyspace.Epoch
	// Range is what Partition owned when the step was planned or, for SpreadReads
	// and Release without a Key, the range in question.
	Range keyspace.Range

	From, To keyspace.NodeID
	Lead     bool
	// SplitAt is in rising order. Splitting from the last key to the first keeps every
	// remaining key inside Partition, whose epoch rises by one with each split.
	SplitAt []keyspace.Address
	// Leaders names the first leader of the piece that starts at each key of SplitAt. It must be one of
	// Partition's voters. Where it is 0 or missing, or the active version is 1, Partition's leader leads.
	Leaders []keyspace.NodeID
	Right   keyspace.Descriptor
	Key     keyspace.Address
	// Releases says which remedy a Release ends: FunnelWrites or, if it is empty, SpreadReads.
	Releases Action
	// Lanes is how many lanes a Bucket makes, or how many stripes a Salt makes.
	Lanes int
	// Only a Bucket has these fields.
	Within         keyspace.Range
	Earlier, Later keyspace.Address
	ShardBy        string
	// Only an Isolate or a Rejoin has these fields.
	Tenant keyspace.Tenant
	Nodes  []keyspace.NodeID

	// Diagnosis is empty for a step that is not a remedy for heat.
	Diagnosis hotspot.Diagnosis
	// Reason says what was seen, with figures, and what is being done about it.
	Reason reason.Reason
	// Actor names whoever asked for the step. It is empty for the planner's own.
	Actor string
}

// Subject names what the step is about, for events.
func (s Step) Subject() string {
	if s.Key != "" {
		return "key " + s.Key.String()
	}
	if s.Tenant != "" && s.Partition != keyspace.SystemPartition {
		return "tenant " + string(s.Tenant)
	}
	return reason.Sprintf("partition %s", s.Partition)
}

// OnlyRoutes reports whether the step changes where requests go, and no partition.
func (s Step) OnlyRoutes() bool {
	return s.Key != "" || s.Tenant != "" || s.Action == SpreadReads || s.Action == Release
}

// Copies reports whether the step copies a replica to another node.
func (s Step) Copies() bool { return s.Action == AddReplica || s.Action == MoveReplica }

// Changes returns the partitions that the step changes.
func (s Step) Changes() []keyspace.PartitionID {
	switch s.Action {
	case SpreadReads, FunnelWrites, Release, Salt, Unsalt, Isolate, Rejoin:
		return nil
	case Merge:
		return []keyspace.PartitionID{s.Partition, s.Right.ID}
	default:
		return []keyspace.PartitionID{s.Partition}
	}
}

// Plan is the outcome of one pass.
type Plan struct {
	// Steps may all run at once. No two of them change the same partition.
	Steps []Step
	// Observed is what would be done if the policy did not say Observe. It is to be
	// logged and not executed. The same proposal is not repeated within a minute.
	Observed []Step
	// Declined holds the remedies that a limit rules out. They too are only to be logged.
	Declined []Step
}
