package placement

import (
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// pool is the nodes that are one tenant's own, or all the others. Load and counts are kept
// even within each, and only a repair puts a replica outside its partition's pool.
type pool struct {
	// owner is nil for the shared pool.
	owner *tenant
	// members counts the nodes that are not leaving, and usable holds those that may be
	// given replicas.
	members int
	usable  []*node
	// total is the work of its partitions, wherever they are. The mean is that of a node.
	total, mean work
	// reported is what its partitions answer by the latest reports, without smoothing.
	reported float64
}

// addPools puts every node and partition in a pool.
func (c *pass) addPools() {
	c.shared = new(pool)
	c.pools = []*pool{c.shared}
	for _, n := range c.nodeByID {
		n.pool = c.shared
	}
	for _, p := range c.parts {
		p.pool = c.shared
	}
	for _, t := range c.tenants {
		if t.pool = c.shared; len(t.Nodes) == 0 {
			continue
		}
		t.pool = &pool{owner: t}
		c.pools = append(c.pools, t.pool)
		for _, id := range t.Nodes {
			c.node(id).pool = t.pool
		}
		for _, p := range t.parts {
			p.pool = t.pool
		}
	}
	for _, n := range c.nodes {
		if !n.isLeaving() {
			n.pool.members++
		}
		if n.isUsable() {
			n.pool.usable = append(n.pool.usable, n)
		}
	}
}

// average works out the mean, given what each node does for spread keys.
func (l *pool) average(shared work) {
	able := 0.0
	for _, n := range l.usable {
		if !n.slow {
			able++
		}
	}
	l.mean = l.total.times(1 / max(able, 1)).plus(shared)
}

// reportedMean returns what a node answers on average by the latest reports. A reported rate
// is held against this and not the mean, which for some seconds still has the load from before a remedy.
func (l *pool) reportedMean() float64 {
	return l.reported / float64(max(len(l.usable), 1))
}

// poolAt returns the pool of the partition that holds an address.
func (c *pass) poolAt(address keyspace.Address) *pool {
	if p := c.owner(address); p != nil {
		return p.pool
	}
	return c.shared
}

// isAstray reports whether a partition has a replica outside its pool. The system
// partition takes no load, and stays where it is.
func (p *part) isAstray() bool {
	return !p.isSystem() && slices.ContainsFunc(p.voters, func(n *node) bool { return n.pool != p.pool })
}

// gatherStrays moves replicas into their partitions' pools.
func (c *pass) gatherStrays() {
	if len(c.pools) == 1 {
		return
	}
	// The figures say little while much is on its way, but a long move must not keep
	// everything else waiting.
	fresh := slices.ContainsFunc(c.tenants, func(t *tenant) bool { return c.since(t.nodesAt) < dealTime })
	for _, p := range c.parts {
		if !p.isAstray() || c.isPinned(p) {
			continue
		}
		if p.isFree() && c.gather(p) {
			p.reserved = true
		}
		if fresh && (p.reserved || p.step != nil) {
			c.holdStill(p)
		}
	}
}

// gather reports whether a partition has a move to make, be that started or not.
func (c *pass) gather(p *part) bool {
	if c.searches <= 0 || !c.canCopy(p.leader) {
		return true
	}
	c.searches--
	var best move
	possible := false
	for _, from := range p.voters {
		if from.pool == p.pool || best.part != nil && from != p.leader {
			continue
		}
		var target *node
		for _, to := range p.pool.usable {
			if !c.mayMove(p, from, to) {
				continue
			}
			possible = true
			if c.obstacle(p, p.moveReplica(from, to)) == "" && (target == nil || to.replicas < target.replicas) {
				target = to
			}
		}
		if target != nil {
			best = move{part: p, from: from, to: target, copies: true}
		}
	}
	if best.part == nil {
		if !possible {
			p.note = "It has a replica on the wrong side of a tenant's isolation, and no node on the right side can take that yet."
		}
		return possible
	}
	step := best.step()
	if t := p.pool.owner; t != nil {
		step.Diagnosis = t.diagnosis()
		c.start(p, step, "Tenant %s has %s to itself. Moving the replica of its partition %d (%s) from node %d to node %d.",
			t.Tenant, reason.NodeList(t.Nodes), p.ID, size(p.SizeBytes), step.From, step.To)
	} else {
		t = best.from.pool.owner
		step.Diagnosis = t.diagnosis()
		c.start(p, step, "Tenant %s has %s to itself. Moving the replica of partition %d (%s), which is not its own, from node %d to node %d.",
			t.Tenant, reason.NodeList(t.Nodes), p.ID, size(p.SizeBytes), step.From, step.To)
	}
	return true
}
