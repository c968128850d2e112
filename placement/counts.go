package placement

import (
	"cmp"
	"slices"
)

// maxChainNodes bounds the search for a chain of hand-overs.
const maxChainNodes = 32

// isUneven reports whether one count is far enough above another to move something.
func isUneven(more, fewer int) bool { return more-fewer > max(1, more/20) }

// isCalm keeps counts from reacting to the passing states of a cure for load.
func (c *pass) isCalm(n *node) bool { return c.since(n.stirredAt) >= 2*calmTime }

// isHarmless reports whether a move for the counts leaves the load as even as it is.
func (c *pass) isHarmless(m move) bool {
	p := m.part
	if !p.isFree() || p.dealt || c.isPinned(p) || c.since(p.changedAt) < SettleTime || c.isShunned(m.to) || !c.isCalm(m.to) || m.mixes() || m.to.pool != m.from.pool {
		return false
	}
	if c.policy.Adaptive == Off {
		return true
	}
	if p.placed {
		return false
	}
	shifted := m.shifted()
	after := m.to.work.plus(shifted)
	ratio, _ := m.to.pool.ratio(after)
	small, _ := m.to.pool.ratio(shifted)
	return !c.isAboveFloor(after) || ratio <= 1+c.tolerance(m.to.pool)/2 || small < negligible/2
}

func (l *pool) byCount(count func(*node) int) []*node {
	nodes := slices.Clone(l.usable)
	slices.SortStableFunc(nodes, func(a, b *node) int { return cmp.Compare(count(b), count(a)) })
	return nodes
}

// evenReplicas moves replicas from the nodes with most to those with fewest. Each
// node gives one a pass, so that the fullest few do not hand over all that is taken.
func (c *pass) evenReplicas(l *pool) {
	nodes := l.byCount(func(n *node) int { return n.replicas })
	for _, from := range nodes {
		if c.isFull() || c.searches <= 0 || !isUneven(from.replicas, nodes[len(nodes)-1].replicas) {
			return
		}
		if c.isCalm(from) {
			c.giveReplica(from)
		}
	}
}

func (c *pass) giveReplica(from *node) {
	targets := c.lowest(from, func(n *node) float64 {
		if !c.canCopy(n) {
			return float64(from.replicas)
		}
		return float64(n.replicas)
	})
	for _, to := range targets {
		if !isUneven(from.replicas, to.replicas) || !c.canCopy(to) {
			continue
		}
		// The cheapest to move: a small one, which takes a lead along only if that helps.
		cost := func(p *part) int64 {
			if (p.leader == from) == isUneven(from.leaders, to.leaders) {
				return p.SizeBytes
			}
			return 2*p.SizeBytes + 1
		}
		var best *part
		for _, p := range from.parts {
			if (best == nil || cost(p) < cost(best)) && c.isHarmless(move{part: p, from: from, to: to, copies: true}) &&
				c.mayMove(p, from, to) && c.obstacle(p, p.moveReplica(from, to)) == "" {
				best = p
			}
		}
		if best != nil {
			c.start(best, best.moveReplica(from, to), "Node %d holds %d replicas and node %d holds %d. Moving that of partition %d (%s) to even them out.",
				from.ID, from.replicas, to.ID, to.replicas, best.ID, size(best.SizeBytes))
			return
		}
	}
}

func (c *pass) evenLeaders(l *pool) {
	nodes := slices.DeleteFunc(l.byCount(func(n *node) int { return n.leaders }), func(n *node) bool { return !n.mayLead() })
	for _, from := range nodes {
		for c.isCalm(from) && c.searches > 0 && isUneven(from.leaders, nodes[len(nodes)-1].leaders) && c.giveLead(from) {
		}
	}
}

// giveLead passes one lead from a node to one with clearly fewer. If the two share
// no partition, nodes in between each take one and pass one on.
func (c *pass) giveLead(from *node) bool {
	reachedBy := map[*node]move{from: {}}
	for queue := []*node{from}; len(queue) > 0 && len(reachedBy) <= maxChainNodes; queue = queue[1:] {
		c.searches--
		var last move
		for m := range queue[0].handOvers {
			if _, reached := reachedBy[m.to]; reached || !c.isHarmless(m) || c.obstacle(m.part, m.step()) != "" {
				continue
			}
			reachedBy[m.to], queue = m, append(queue, m.to)
			if isUneven(from.leaders, m.to.leaders) && (last.to == nil || m.to.leaders < last.to.leaders) {
				last = m
			}
		}
		if last.to == nil {
			continue
		}
		most, fewest := from.leaders, last.to.leaders
		for m := last; m.to != nil; m = reachedBy[m.from] {
			if !c.start(m.part, m.step(), "Node %d leads %d partitions and node %d leads %d. Handing the lead of partition %d from node %d to node %d to even them out.",
				from.ID, most, last.to.ID, fewest, m.part.ID, m.from.ID, m.to.ID) {
				return false
			}
		}
		return true
	}
	return false
}

// handOvers yields each lead of the node with each voter that could take it.
func (n *node) handOvers(yield func(move) bool) {
	for _, p := range n.parts {
		if p.leader != n || !p.isFree() {
			continue
		}
		for _, to := range p.voters {
			if to != n && to.mayLead() && p.isCurrent(to) && !yield(move{part: p, from: n, to: to}) {
				return
			}
		}
	}
}
