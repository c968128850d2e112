package placement

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// repair gives every partition three voters in different zones, on nodes that are
// staying, and a leader that is fit to lead. Partitions that are a copy short go
// first, since they compete with the rest for the right to copy.
func (c *pass) repair() {
	for _, mend := range []func(*part) bool{c.mendCount, c.mendLeader, c.mendDraining, c.mendZones} {
		for _, p := range c.parts {
			if p.isFree() && mend(p) {
				p.reserved = true
			}
		}
	}
}

// Each mend function reports whether the partition needs a step of it, be that
// started or not.

func (c *pass) mendCount(p *part) bool {
	if len(p.Replicas) != len(p.voters) {
		return c.mendLearner(p)
	}
	if len(p.voters) > replication {
		return c.removeSurplus(p)
	}
	if i := slices.IndexFunc(p.voters, func(n *node) bool { return n.Liveness == Dead }); i >= 0 {
		return c.replaceDead(p, p.voters[i])
	}
	if len(p.voters) == replication {
		return false
	}
	to, waiting := c.findHome(p, nil)
	if to != nil {
		step := p.newStep(AddReplica)
		step.To = to.ID
		c.start(p, step, "Partition %d has %d of its %d replicas. Adding one (%s) on %s.", p.ID, len(p.voters), replication, size(p.SizeBytes), to)
	}
	return to != nil || waiting
}

// findHome is home, unless the search would be in vain or has to wait its turn.
func (c *pass) findHome(p *part, from *node) (to *node, waiting bool) {
	taken := 0
	for _, n := range p.voters {
		if n.isUsable() {
			taken++
		}
	}
	if taken == len(c.usable) {
		return nil, false
	}
	if !c.canCopy(p.leader) || c.isFull() || c.searches <= 0 {
		p.note = "It needs a new replica, and waits for other copies to finish."
		return nil, true
	}
	if to = c.home(p, from); to == nil {
		p.note = "It needs a new replica, but no node has the disk space."
	}
	return to, false
}

// mendLearner deals with a learner that a failed step left behind.
func (c *pass) mendLearner(p *part) bool {
	learner := c.node(p.Replicas[slices.IndexFunc(p.Replicas, func(r keyspace.Replica) bool { return r.Learner })].Node)
	staying := 0
	for _, n := range p.voters {
		if !n.isLeaving() {
			staying++
		}
	}
	step := p.newStep(AddReplica)
	if step.To = learner.ID; staying < replication && learner.isUsable() && !c.isShunned(learner) {
		c.start(p, step, "Partition %d has %d of its %d replicas, and a half-made one on node %d. Finishing that.", p.ID, staying, replication, learner.ID)
		return true
	}
	step = p.newStep(RemoveReplica)
	step.From = learner.ID
	c.start(p, step, "Partition %d has a half-made replica on node %d, left by a step that did not finish. Removing it.", p.ID, learner.ID)
	return true
}

func (c *pass) removeSurplus(p *part) bool {
	// The order makes sure that a replica that is behind goes before any that is not,
	// so those that stay are as able to form a majority as they were.
	rank := func(n *node) (rank int) {
		for _, flaw := range [...]bool{n.Liveness == Dead, !p.isCurrent(n), n.Draining, p.hasZone(n.Zone, n), n.pool != p.pool, n != p.leader} {
			if rank *= 2; flaw {
				rank++
			}
		}
		return rank
	}
	surplus := slices.MaxFunc(p.voters, func(a, b *node) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.replicas, b.replicas))
	})
	if surplus == p.leader {
		if to := c.successor(p); to != nil {
			c.start(p, p.moveLeader(to), "Partition %d has %d replicas, and the one to go is its leader's on node %d. Handing the lead to node %d first.",
				p.ID, len(p.voters), surplus.ID, to.ID)
		}
		return true
	}
	step := p.newStep(RemoveReplica)
	step.From = surplus.ID
	c.start(p, step, "Partition %d has %d replicas and needs %d. Removing the one on %s.", p.ID, len(p.voters), replication, surplus)
	return true
}

func (c *pass) replaceDead(p *part, dead *node) bool {
	to, waiting := c.findHome(p, dead)
	switch {
	case to != nil:
		c.start(p, p.moveReplica(dead, to), "Node %d is gone for good, which leaves partition %d a replica short. Making a new one (%s) on %s.",
			dead.ID, p.ID, size(p.SizeBytes), to)
	case waiting:
	case !dead.listed || dead.Draining:
		step := p.newStep(RemoveReplica)
		step.From = dead.ID
		c.start(p, step, "Node %d is being removed, and no other node can take its replica of partition %d. Going on with %d until one joins.",
			dead.ID, p.ID, len(p.voters)-1)
	default:
		// It may yet return, and without it the same nodes would make the majority.
		p.note = cmp.Or(p.note, fmt.Sprintf("Its replica on node %d is dead, and no other node can take it: add one.", dead.ID))
		return false
	}
	return true
}

func (c *pass) mendLeader(p *part) bool {
	from := p.leader
	if from.mayLead() || !from.Draining && (c.isPinned(p) || c.policy.mode(MoveLeader) == Off) {
		return false
	}
	to := c.successor(p)
	if to == nil {
		return false
	}
	if from.Draining {
		c.start(p, p.moveLeader(to), "Node %d is draining. Handing the lead of partition %d to node %d.", from.ID, p.ID, to.ID)
		return true
	}
	reason := fmt.Sprintf("Node %d's fastest link to a peer took %s, against %s for most nodes, and every request to partition %d waits for it. Handing the lead to node %d.",
		from.ID, span(from.slowTrip), span(from.usualTrip), p.ID, to.ID)
	if c.policy.mode(MoveLeader) == Observe {
		c.propose(p.moveLeader(to), reason)
		return false
	}
	c.start(p, p.moveLeader(to), "%s", reason)
	return true
}

func (c *pass) mendDraining(p *part) bool {
	i := slices.IndexFunc(p.voters, func(n *node) bool { return n.Draining })
	if i < 0 {
		return false
	}
	from := p.voters[i]
	to, waiting := c.findHome(p, from)
	if to != nil {
		c.start(p, p.moveReplica(from, to), "Node %d is draining. Moving its replica of partition %d (%s) to %s.", from.ID, p.ID, size(p.SizeBytes), to)
	} else if !waiting {
		p.note = cmp.Or(p.note, fmt.Sprintf("Node %d is draining, but no other node can take its replica: add one.", from.ID))
	}
	return to != nil || waiting
}

func (c *pass) mendZones(p *part) bool {
	if c.zones < 2 || c.isPinned(p) {
		return false
	}
	var from *node
	zones := 0
	for i, n := range p.voters {
		if !slices.ContainsFunc(p.voters[:i], func(earlier *node) bool { return earlier.Zone == n.Zone }) {
			zones++
		}
		if p.hasZone(n.Zone, n) && n != p.leader && (from == nil || n.replicas > from.replicas) {
			from = n
		}
	}
	if from == nil || zones >= c.zones || !p.isSound() {
		return false
	}
	to, waiting := c.findHome(p, from)
	if to == nil || p.hasZone(to.Zone, nil) {
		return waiting
	}
	c.start(p, p.moveReplica(from, to), "Partition %d has more than one replica in zone %q, and none in zone %q. Moving the one on node %d (%s) to node %d.",
		p.ID, from.Zone, to.Zone, from.ID, size(p.SizeBytes), to.ID)
	return true
}
