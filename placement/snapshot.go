// Package placement decides where partitions live and which remedies are in
// force, and carries that out.
//
// The Planner is pure: a Snapshot of the cluster and a Policy go in, and Steps with
// reasons come out. It does no I/O, reads no clock and draws no random numbers, so
// the simulator runs the very code that a cluster does. The files named loop*.go
// record the steps and execute them.
package placement

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Snapshot is all that the planner knows of the cluster at one moment. Any of it
// may be stale, which is why steps name the epoch that they expect.
type Snapshot struct {
	Now time.Time
	// Nodes is in order of id. A replica on a node that is not listed counts as dead.
	Nodes []Node
	// Partitions is in order of address, the system partition included. It may
	// have gaps, but no overlaps.
	Partitions []Partition
	// Load is nil before any node has reported.
	Load *hotspot.View
	// Running is the steps that were begun and have not ended, an operator's too.
	Running []Step
	// SpreadKeys and SpreadRanges are where spread-reads is in force.
	SpreadKeys   []keyspace.Address
	SpreadRanges []keyspace.Range
	// Funnelled is where funnel-writes is in force.
	Funnelled []keyspace.Address
	// Unsalted is when an operator unsalted a counter, which stands for one cool-down.
	Unsalted map[keyspace.Address]time.Time
	// Tenancies is in order of name.
	Tenancies []Tenancy
	Stored    Stored
}

// Liveness says whether a node answers.
type Liveness int

const (
	// Live nodes answer.
	Live Liveness = iota
	// Down nodes do not, but keep their replicas in case they return.
	Down
	// Dead nodes have been down for dead-after, or were removed.
	Dead
)

// Node is a member of the cluster.
type Node struct {
	ID       keyspace.NodeID
	Zone     string
	Liveness Liveness
	Draining bool
	// The size of the disk is 0 if it is not known.
	DiskBytes, FreeBytes uint64
	// RoundTrip is that of the node's fastest link to a live peer, or 0 if unknown.
	RoundTrip time.Duration
	// CPUWait is how long its work has waited for a CPU of late, on average.
	CPUWait time.Duration
}

// Partition is a partition as its leader last described it.
type Partition struct {
	keyspace.Route
	SizeBytes int64
	// Middle halves the partition by size. It is empty if nothing does.
	Middle keyspace.Address
	// Lagging names the replicas that are unreachable or far behind.
	Lagging []keyspace.NodeID
	// Salts are the counters whose homes it holds.
	Salts []SaltedKey
	// Merging is set on both sides of a merge that is under way.
	Merging bool
	// OperatorSplit says that an operator made the boundary at the partition's
	// start, which is then never merged away.
	OperatorSplit bool
	// OperatorMoved is when an operator last moved a replica or the leader. For one
	// cool-down after that, only repairs move them.
	OperatorMoved time.Time
}
