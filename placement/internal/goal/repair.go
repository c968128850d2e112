package goal

import (
	"cmp"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// repair gives every partition as many voters as the setting replicas asks for, spread evenly over zones
// and on nodes that are staying, and a leader that is fit to lead.
type repair struct{ idle }

// Act repairs the partitions that are short of a replica first, because they compete with the
// others for the right to copy. Each repair function reports whether the partition needs a step
// from it, whether or not that step could start.
func (repair) Act(c *model.Cluster, plan *model.Plan) {
	r := repairer{c: c, plan: plan, wanted: c.ReplicationFactor(), zones: map[string]int{}}
	for _, n := range c.Usable() {
		r.zones[n.Zone]++
	}
	for _, needsRepair := range []func(*model.Partition) bool{r.repairCount, r.repairLeader, r.drain, r.spreadOverZones} {
		for _, p := range c.Partitions() {
			if p.IsFree() && needsRepair(p) {
				plan.Reserve(p)
			}
		}
	}
}

// repairer plans the repairs of one pass.
type repairer struct {
	c    *model.Cluster
	plan *model.Plan
	// wanted is how many voters each partition should have.
	wanted int
	// zones counts the usable nodes of each zone.
	zones map[string]int
}

func (r repairer) repairCount(p *model.Partition) bool {
	voters := p.Voters()
	if !p.HasOnlyVoters() {
		return r.resolveLearner(p)
	}
	if len(voters) > r.wanted {
		return r.removeSurplus(p)
	}
	if dead := slicex.Filter(voters, func(n *model.Node) bool { return n.Liveness == placement.Dead }); len(dead) > 0 {
		// One that is being removed comes first, because it goes even if no node can take its replica.
		return r.replaceDead(p, dead[max(slices.IndexFunc(dead, isBeingRemoved), 0)])
	}
	if len(voters) == r.wanted {
		return false
	}
	to, waiting := r.findTarget(p, nil)
	if to != nil {
		r.addReplica(p, to, reason.UnderReplicated{Replicas: len(voters), Size: sizeOf(p), To: withZone(to)})
	}
	return to != nil || waiting
}

func (r repairer) addReplica(p *model.Partition, to *model.Node, why reason.UnderReplicated) {
	step := p.NewStep(placement.AddReplica)
	step.To, why.Partition, why.Wanted = to.ID, p.ID, r.wanted
	r.plan.Start(p, step, why)
}

func (r repairer) removeReplica(p *model.Partition, from *model.Node, why reason.Reason) {
	step := p.NewStep(placement.RemoveReplica)
	step.From = from.ID
	r.plan.Start(p, step, why)
}

// findTarget returns the best node for a replica that a partition must have, in place of the one on
// from if that is not nil. The node may be too busy to take it yet. If waiting is set, no search was
// made because other copies have to finish first.
func (r repairer) findTarget(p *model.Partition, from *model.Node) (best *model.Node, waiting bool) {
	c := r.c
	if slicex.Count(p.Voters(), (*model.Node).IsUsable) == len(c.Usable()) {
		return nil, false
	}
	if !c.CanCopy(p.Leader()) || r.plan.IsFull() || !r.plan.CanSearch() {
		r.plan.Note(p, reason.WaitingForCopies)
		return nil, true
	}
	r.plan.CountSearch()
	var bestFlaws int
	for _, n := range c.Usable() {
		if p.IsOn(n) || !n.CanHold(p) {
			continue
		}
		flaws := rankAfter(p.InZone(n.Zone, from), n.Pool() != p.Pool(), n.Fullness(p.Bytes()) > model.TightDisk, c.IsAvoided(n), !n.MayLead(), !c.CanCopy(n))
		if best == nil || cmp.Or(cmp.Compare(flaws, bestFlaws), cmp.Compare(n.Replicas(), best.Replicas()), cmp.Compare(n.Work()[model.Spent], best.Work()[model.Spent])) < 0 {
			best, bestFlaws = n, flaws
		}
	}
	if best == nil {
		r.plan.Note(p, reason.NoDiskSpace)
	}
	return best, false
}

// rank turns some flaws into a number in which each flaw outweighs all the later ones together.
func rank(flaws ...bool) int { return rankAfter(0, flaws...) }

// rankAfter is rank with a number in front, which outweighs all the flaws.
func rankAfter(rank int, flaws ...bool) int {
	for _, flaw := range flaws {
		if rank *= 2; flaw {
			rank++
		}
	}
	return rank
}

// resolveLearner promotes or removes a learner that a failed step left behind.
func (r repairer) resolveLearner(p *model.Partition) bool {
	learner := r.c.Node(p.Replicas[slices.IndexFunc(p.Replicas, func(r keyspace.Replica) bool { return r.Learner })].Node)
	staying := len(p.Voters()) - slicex.Count(p.Voters(), (*model.Node).IsLeaving)
	if staying < r.wanted && learner.IsUsable() && !r.c.IsAvoided(learner) {
		r.addReplica(p, learner, reason.UnderReplicated{Replicas: staying, To: reason.Node{ID: learner.ID}, HasLearner: true})
	} else {
		r.removeReplica(p, learner, reason.LeftoverLearner{Partition: p.ID, Node: learner.ID})
	}
	return true
}

func (r repairer) removeSurplus(p *model.Partition) bool {
	// A replica that is behind goes before any that is not, so that those that stay are as able to
	// form a majority as they were.
	unfit := func(n *model.Node) int { return rank(n.Liveness == placement.Dead, !p.IsCurrent(n), n.Draining) }
	misplaced := func(n *model.Node) int { return rankAfter(p.InZone(n.Zone, n), n.Pool() != p.Pool(), n != p.Leader()) }
	surplus := slices.MaxFunc(p.Voters(), func(a, b *model.Node) int {
		return cmp.Or(cmp.Compare(unfit(a), unfit(b)), cmp.Compare(misplaced(a), misplaced(b)), cmp.Compare(a.Replicas(), b.Replicas()))
	})
	why := reason.OverReplicated{Partition: p.ID, Replicas: len(p.Voters()), Wanted: r.wanted, From: withZone(surplus)}
	if surplus != p.Leader() {
		r.removeReplica(p, surplus, why)
	} else if to := successor(p); to != nil {
		why.From, why.NewLeader = reason.Node{ID: surplus.ID}, to.ID
		r.plan.Start(p, model.LeaderMove(p, to).Step(), why)
	}
	return true
}

func isBeingRemoved(dead *model.Node) bool { return !dead.IsMember() || dead.Draining }

func (r repairer) replaceDead(p *model.Partition, dead *model.Node) bool {
	switch to, waiting := r.findTarget(p, dead); {
	case to != nil:
		r.plan.Start(p, model.ReplicaMove(p, dead, to).Step(), reason.DeadNode{Node: dead.ID, Partition: p.ID, Size: sizeOf(p), To: withZone(to)})
	case waiting:
	case isBeingRemoved(dead):
		r.removeReplica(p, dead, reason.RemovedNode{Node: dead.ID, Partition: p.ID, Remaining: len(p.Voters()) - 1})
	default:
		// The replica stays: its node may yet return, and the same live nodes make the majority either way.
		if p.Note() == nil {
			r.plan.Note(p, reason.NoSpareNode{Node: dead.ID})
		}
		return false
	}
	return true
}

// repairLeader transfers leadership away from a node that is draining or has slow links.
func (r repairer) repairLeader(p *model.Partition) bool {
	from := p.Leader()
	if from.MayLead() || !from.Draining && (r.c.IsPinned(p) || r.c.Policy.IsOff(placement.MoveLeader)) {
		return false
	}
	to := successor(p)
	if to == nil {
		return false
	}
	step := model.LeaderMove(p, to).Step()
	if from.Draining {
		r.plan.Start(p, step, reason.Draining{Node: from.ID, Partition: p.ID, To: reason.Node{ID: to.ID}})
		return true
	}
	why := reason.SlowLinks{Partition: p.ID, From: from.ID, To: to.ID}
	why.RoundTrip, why.Usual = from.SlowRoundTrip()
	if !r.c.Policy.IsOn(placement.MoveLeader) {
		r.plan.Propose(step, why)
		return false
	}
	r.plan.Start(p, step, why)
	return true
}

// successor returns the voter that is best fit to become the leader, or nil.
func successor(p *model.Partition) (best *model.Node) {
	for _, n := range p.Voters() {
		if model.LeaderMove(p, n).IsAllowed() &&
			(best == nil || cmp.Or(cmp.Compare(n.Work()[model.Answered], best.Work()[model.Answered]), cmp.Compare(n.Leaders(), best.Leaders())) < 0) {
			best = n
		}
	}
	return best
}

func (r repairer) drain(p *model.Partition) bool {
	i := slices.IndexFunc(p.Voters(), func(n *model.Node) bool { return n.Draining })
	if i < 0 {
		return false
	}
	from := p.Voters()[i]
	to, waiting := r.findTarget(p, from)
	if to != nil {
		r.plan.Start(p, model.ReplicaMove(p, from, to).Step(), reason.Draining{Node: from.ID, Partition: p.ID, Size: sizeOf(p), To: withZone(to), Copies: true})
	} else if p.Note() == nil {
		r.plan.Note(p, reason.NoSpareNode{Node: from.ID, Draining: true})
	}
	return to != nil || waiting
}

// spreadOverZones moves a replica out of the zone that has the most, if another zone has at least two fewer.
// So five replicas in three zones lie 2, 2 and 1, and a majority outlives any one zone.
func (r repairer) spreadOverZones(p *model.Partition) bool {
	if len(r.zones) < 2 || r.c.IsPinned(p) {
		return false
	}
	var from *model.Node
	var beside int // the other voters in its zone
	for _, n := range p.Voters() {
		if others := p.InZone(n.Zone, n); others > 0 && n != p.Leader() && (others > beside || others == beside && n.Replicas() > from.Replicas()) {
			from, beside = n, others
		}
	}
	if from == nil || !r.hasZoneBelow(p, beside) || !p.IsHealthy() {
		return false
	}
	to, waiting := r.findTarget(p, from)
	if to == nil || p.InZone(to.Zone, nil) >= beside {
		return waiting
	}
	r.plan.Start(p, model.ReplicaMove(p, from, to).Step(), reason.SharedZone{
		Partition: p.ID, Size: sizeOf(p), From: from.ID, To: to.ID,
		FromZone: reason.Zone(from.Zone), ToZone: reason.Zone(to.Zone), InFromZone: beside + 1, InToZone: p.InZone(to.Zone, nil),
	})
	return true
}

// hasZoneBelow reports whether some zone has fewer than so many of a partition's voters, and a node for another.
func (r repairer) hasZoneBelow(p *model.Partition, voters int) bool {
	for zone, nodes := range r.zones {
		if p.InZone(zone, nil) < min(voters, nodes) {
			return true
		}
	}
	return false
}
