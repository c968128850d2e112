package model

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// A partition rests after maxRecentMoves moves for load, and one move is forgotten with each
// moveMemory.
const (
	maxRecentMoves = 5
	moveMemory     = 15 * time.Second
)

// Partition is a partition as it will be once its running or planned step has ended. Its Route
// is the partition as it was reported, without that step.
type Partition struct {
	*placement.Partition
	*partitionHistory
	leader *Node
	voters []*Node
	load   Load
	pool   *Pool
	tenant *Tenant
	step   *placement.Step
	note   reason.Reason

	spread, reserved, scattered bool
}

type partitionHistory struct {
	estimate
	cooling
	lastRange         keyspace.Range
	resizedAt, seenAt time.Time
	recentMoves       float64
	size              lastSize
	// guessedBytes stands in for the size of a predicted piece until its leader has counted it.
	guessedBytes int64
}

// Leader returns nil unless a live voter leads the partition.
func (p *Partition) Leader() *Node { return p.leader }

// Voters returns the nodes that have a voting replica.
func (p *Partition) Voters() []*Node { return p.voters }

// Pool returns the pool in which the partition's replicas belong.
func (p *Partition) Pool() *Pool { return p.pool }

// Tenant returns the isolated tenant that the whole partition belongs to, or nil.
func (p *Partition) Tenant() *Tenant { return p.tenant }

// Step returns the step that is running or planned for the partition, or nil.
func (p *Partition) Step() *placement.Step { return p.step }

// Note says why something that the partition needs is not being done, or is nil.
func (p *Partition) Note() reason.Reason { return p.note }

// ResizedAt returns when the partition was first seen with its present range.
func (p *Partition) ResizedAt() time.Time { return p.resizedAt }

// IsSystem reports whether this is the system partition, which takes no user load.
func (p *Partition) IsSystem() bool { return p.ID == keyspace.SystemPartition }

// IsSpread reports whether all voters answer the partition's reads.
func (p *Partition) IsSpread() bool { return p.spread }

// IsScattered reports whether the partition holds busy lanes, which are placed by their own count.
func (p *Partition) IsScattered() bool { return p.scattered }

// IsResting reports whether the partition has lately moved too often to be moved for load again.
func (p *Partition) IsResting() bool { return p.recentMoves >= maxRecentMoves }

// IsReserved reports whether an earlier goal of this pass is waiting to give the partition a step.
func (p *Partition) IsReserved() bool { return p.reserved }

// IsFree reports whether the partition can be given a step.
func (p *Partition) IsFree() bool {
	return p.step == nil && !p.reserved && !p.Merging && p.leader != nil
}

// IsOn reports whether the partition has a voter on a node.
func (p *Partition) IsOn(n *Node) bool { return slices.Contains(p.voters, n) }

// IsCurrent reports whether the replica on a node is live and not lagging.
func (p *Partition) IsCurrent(n *Node) bool {
	return n.Liveness == placement.Live && !slices.Contains(p.Lagging, n.ID)
}

// HasOnlyVoters reports whether the partition has no learner, and no step that changes how many
// voters it has.
func (p *Partition) HasOnlyVoters() bool { return len(p.voters) == len(p.Replicas) }

// IsHealthy reports whether all replicas are voters that are up to date.
func (p *Partition) IsHealthy() bool {
	return p.HasOnlyVoters() && !slices.ContainsFunc(p.voters, func(n *Node) bool { return !p.IsCurrent(n) })
}

// IsMisplaced reports whether the partition has a replica outside its pool. The system
// partition never counts as misplaced, because it takes no load.
func (p *Partition) IsMisplaced() bool {
	return !p.IsSystem() && slices.ContainsFunc(p.voters, func(n *Node) bool { return n.pool != p.pool })
}

// InZone counts the voters in a zone that are not leaving, other than except.
func (p *Partition) InZone(zone string, except *Node) int {
	return slicex.Count(p.voters, func(n *Node) bool { return n != except && n.Zone == zone && !n.IsLeaving() })
}

// NewStep returns a step for the partition at its present epoch.
func (p *Partition) NewStep(action placement.Action) placement.Step {
	return placement.Step{Action: action, Partition: p.ID, Epoch: p.Epoch, Range: p.Range}
}

// Piece returns an imaginary partition with a share of this one's load, to test what a split would
// allow. It is not pinned, because an operator's move does not hold the partitions split off later.
func (p *Partition) Piece(share float64) *Partition {
	return &Partition{
		Partition: &placement.Partition{Route: p.Route, Lagging: p.Lagging}, partitionHistory: &partitionHistory{},
		leader: p.leader, voters: p.voters, load: p.load.times(share),
		pool: p.pool, tenant: p.tenant, spread: p.spread, scattered: p.scattered,
	}
}

// charge adds the partition to its nodes' counts and work or, with a sign of -1, takes it off them.
func (p *Partition) charge(sign int) {
	if p.IsSystem() {
		return
	}
	for _, n := range p.voters {
		n.replicas, n.bytes = n.replicas+sign, n.bytes+int64(sign)*p.Bytes()
		n.work = n.work.Plus(p.WorkOn(n).times(float64(sign)))
	}
	if p.leader != nil {
		p.leader.leaders += sign
	}
}
