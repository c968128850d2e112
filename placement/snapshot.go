// Package placement defines what goes into and comes out of the decision where partitions
// live and which remedies are in force: a Snapshot of the cluster and a Policy go in, and a
// Plan of Steps comes out. They are all plain data.
//
// The package decides nothing itself. Package planner makes plans, package executor carries
// their steps out, and package reason puts the reasons for them into words.
package placement

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Snapshot is all that the planner knows of the cluster at one moment. Any of it may be
// stale, which is why a step names the epoch that it expects.
type Snapshot struct {
	Now time.Time
	// Replicas is the setting replicas. At 0, its default applies.
	Replicas int
	// Nodes is sorted by id. A replica on a node that is not listed counts as dead.
	Nodes []Node
	// Partitions is sorted by address and includes the system partition. It may have gaps,
	// but no overlaps.
	Partitions []Partition
	// Load is nil before any node has reported.
	Load *hotspot.View
	// Running holds the steps that have begun and not ended, including an operator's.
	Running []Step
	// SpreadKeys and SpreadRanges are where spread-reads is in force.
	SpreadKeys   []keyspace.Address
	SpreadRanges []keyspace.Range
	// Funnelled holds the keys for which funnel-writes is in force.
	Funnelled []keyspace.Address
	// Unsalted says when an operator unsalted each counter. The planner does not salt it again
	// for one cool-down.
	Unsalted map[keyspace.Address]time.Time
	// Tenancies is sorted by name.
	Tenancies []Tenancy
	Stored    Stored
}

// ReplicationFactor returns how many voters a partition should have, given enough nodes.
func (p *Snapshot) ReplicationFactor() int { return max(p.Replicas, MinReplicas) }

// Liveness says whether a node answers.
type Liveness int

const (
	// Live nodes answer.
	Live Liveness = iota
	// Down nodes do not answer, but keep their replicas in case they return.
	Down
	// Dead nodes have been down for longer than the dead-after setting, or were removed.
	Dead
)

// Node is a member of the cluster.
type Node struct {
	ID       keyspace.NodeID
	Zone     string
	Liveness Liveness
	Draining bool
	// DiskBytes is 0 if the size of the disk is not known.
	DiskBytes, FreeBytes uint64
	// RoundTrip is that of the node's fastest link to a live peer, or 0 if it is not known.
	RoundTrip time.Duration
	// CPUWait is the recent average of how long the node's work waits for a CPU.
	CPUWait time.Duration
}

// StarvedWait is the CPUWait above which a node counts as short of CPU.
const StarvedWait = time.Millisecond

// IsUsable reports whether the node may be given replicas.
func (n *Node) IsUsable() bool { return n.Liveness == Live && !n.Draining }

// IsLeaving reports whether the node's replicas have to be replaced.
func (n *Node) IsLeaving() bool { return n.Liveness == Dead || n.Draining }

// Partition is a partition as its leader last described it.
type Partition struct {
	keyspace.Route
	SizeBytes int64
	// Middle is the split key that halves the partition by size, or empty if there is none.
	Middle keyspace.Address
	// Lagging names the replicas that are unreachable or far behind.
	Lagging []keyspace.NodeID
	// Salts holds the salted counters whose own keys lie in the partition.
	Salts []SaltedKey
	// Merging is set on both sides of a merge that is under way.
	Merging bool
	// OperatorSplit says that an operator made the boundary at the partition's start. The
	// planner never merges such a boundary away.
	OperatorSplit bool
	// OperatorMoved is when an operator last moved a replica or the leader. For one
	// cool-down after that, only repairs move them.
	OperatorMoved time.Time
}
