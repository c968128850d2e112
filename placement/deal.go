package placement

import (
	"cmp"
	"slices"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// hand is the partitions of some equally loaded lanes.
type hand struct {
	busyLanes
	parts []*part
}

func (h hand) count(has func(*part) bool) int {
	count := 0
	for _, p := range h.parts {
		if has(p) {
			count++
		}
	}
	return count
}

func (h hand) replicas(n *node) int { return h.count(func(p *part) bool { return p.isOn(n) }) }
func (h hand) leaders(n *node) int  { return h.count(func(p *part) bool { return p.leader == n }) }

// handOf is not whole while the directory has a gap.
func (c *pass) handOf(edges []keyspace.Address) (h hand, whole bool) {
	for _, edge := range edges[:len(edges)-1] {
		p := c.owner(edge)
		if p == nil {
			return h, false
		}
		if !slices.Contains(h.parts, p) {
			h.parts = append(h.parts, p)
		}
	}
	return h, true
}

// deal gives every node as many of the lanes' replicas, and of their leads, as any
// other. It reports whether that is still under way.
func (c *pass) deal(lanes busyLanes, edges []keyspace.Address) (underWay bool) {
	h, whole := c.handOf(edges)
	if h.busyLanes = lanes; !whole {
		return true
	}
	// Replicas go first: a follower costs about two thirds of a leader.
	waiting := c.allows(lanes, MoveReplica) && c.dealReplicas(h)
	waiting = c.allows(lanes, MoveLeader) && c.dealLeads(h) || waiting
	if underWay = waiting || slices.ContainsFunc(h.parts, func(p *part) bool { return !p.isFree() || !p.isSound() }); underWay {
		for _, p := range h.parts {
			c.holdStill(p)
		}
	}
	return underWay
}

// byShare returns the usable nodes, from that with the least to that with the most.
// Among equals, the one with less other work comes first.
func (c *pass) byShare(h hand, share func(*node) int) []*node {
	c.searches--
	shares, others := make(map[*node]int, len(c.usable)), make(map[*node]float64, len(c.usable))
	for _, p := range h.parts {
		for _, n := range p.voters {
			shares[n], others[n] = share(n), others[n]-p.workOn(n)[spent]
		}
	}
	nodes := slices.Clone(h.parts[0].pool.usable)
	slices.SortStableFunc(nodes, func(a, b *node) int {
		return cmp.Or(cmp.Compare(shares[a], shares[b]), cmp.Compare(a.work[spent]+others[a], b.work[spent]+others[b]))
	})
	return nodes
}

// dealReplicas starts the moves that it can, and reports whether others have to wait.
func (c *pass) dealReplicas(h hand) (waiting bool) {
	for c.searches > 0 {
		m, blocked := c.nextReplica(h)
		if m.part == nil {
			return blocked
		}
		step := m.step()
		step.Diagnosis = h.diagnosis
		// A lead that goes along saves a step, and frees its node from sending every copy.
		step.Lead = step.Lead || m.to.mayLead() && c.allows(h.busyLanes, MoveLeader) && h.leaders(m.part.leader) > h.leaders(m.to)+1
		c.start(m.part, step, "The %s %s. Node %d holds %d of their replicas and node %d holds %d. Moving that of partition %d to even them out.",
			h.laneSet, h.purpose, m.from.ID, h.replicas(m.from), m.to.ID, h.replicas(m.to), m.part.ID)
	}
	return true
}

// nextReplica returns a move that can start now, or else whether one could later.
func (c *pass) nextReplica(h hand) (next move, blocked bool) {
	nodes := c.byShare(h, h.replicas)
	for _, from := range slices.Backward(nodes) {
		held := h.replicas(from)
		if held < 2 {
			break
		}
		for _, to := range nodes {
			if held-h.replicas(to) < 2 {
				break
			}
			for _, p := range h.parts {
				if !p.isFree() || !p.isOn(from) || c.isPinned(p) || !c.mayMove(p, from, to) {
					continue
				}
				if c.obstacle(p, p.moveReplica(from, to)) == "" {
					return move{part: p, from: from, to: to, copies: true}, false
				}
				blocked = true
			}
		}
	}
	return move{}, blocked
}

// dealLeads starts the hand-overs that it can, and reports whether others have to wait.
func (c *pass) dealLeads(h hand) (waiting bool) {
	for c.searches > 0 {
		from, chain := c.nextLead(h)
		if len(chain) == 0 {
			return false
		}
		most := h.leaders(from)
		for _, m := range chain {
			step := m.step()
			step.Diagnosis = h.diagnosis
			if !c.start(m.part, step, "The %s %s. Node %d leads %d of their partitions, more than its share. Handing the lead of partition %d from node %d to node %d.",
				h.laneSet, h.purpose, from.ID, most, m.part.ID, m.from.ID, m.to.ID) {
				return true
			}
		}
	}
	return true
}

// nextLead returns hand-overs that pass one lead from a node to one with at least two
// fewer, by way of others if the two share no partition.
func (c *pass) nextLead(h hand) (*node, []move) {
	for _, from := range slices.Backward(c.byShare(h, h.leaders)) {
		if h.leaders(from) < 2 {
			break
		}
		if chain := c.leadChain(h, from, h.leaders(from)-2); len(chain) > 0 {
			return from, chain
		}
	}
	return nil, nil
}

// isMisdealt reports whether a node has long been too busy with more than its share of
// the lanes. Moves by load can get stuck there, each lane being too heavy to move alone.
// A hot key is the one good reason for its node to have fewer.
func (c *pass) isMisdealt(edges []keyspace.Address) bool {
	if slices.ContainsFunc(c.Load.Keys, func(k hotspot.KeyLoad) bool {
		return k.Diagnosis != "" && !c.isSpread(k) && !c.salts[k.Address].IsStriped()
	}) {
		return false
	}
	h, whole := c.handOf(edges)
	nodes := max(len(c.poolAt(edges[0]).usable), 1)
	return whole && slices.ContainsFunc(h.parts, func(p *part) bool {
		n := p.leader
		return n != nil && n.pressed && c.isCalm(n) && h.leaders(n) > (len(h.parts)+nodes-1)/nodes
	})
}

// leadChain returns the fewest hand-overs that take a lead from a node to one that has
// no more than some.
func (c *pass) leadChain(h hand, from *node, some int) []move {
	chains := map[*node][]move{from: nil}
	for queue := []*node{from}; len(queue) > 0; queue = queue[1:] {
		for _, p := range h.parts {
			if p.leader != queue[0] || !p.isFree() || c.isPinned(p) {
				continue
			}
			for _, to := range p.voters {
				if _, reached := chains[to]; reached || to.pool != p.pool || !to.mayLead() || !p.isCurrent(to) {
					continue
				}
				chains[to], queue = append(slices.Clone(chains[p.leader]), move{part: p, from: p.leader, to: to}), append(queue, to)
				if h.leaders(to) <= some {
					return chains[to]
				}
			}
		}
	}
	return nil
}
