package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
)

const (
	// A move must leave its target this far, as a part of the mean, below where its
	// source was.
	moveMargin = 0.03
	// A partition rests after maxMoves moves for load, and earns one back with each
	// moveMemory.
	maxMoves   = 5
	moveMemory = 15 * time.Second
	// calmTime is how long after the last step for load a node's figures are trusted
	// for fine work.
	calmTime = 4 * time.Second
	// Only so many of a node's partitions are tried, the busiest first.
	maxCandidates = 48
)

// balanceLoad relieves the nodes that are pressed, always the busiest first.
//
// Every move lowers the sum of the squares of the nodes' loads by a margin, so
// under a steady load the moves must come to an end.
func (c *pass) balanceLoad() {
	// Estimates outlast a load that has just stopped.
	if c.policy.Adaptive == Off || float64(c.Load.Total.Heat()) < c.memory.total*0.6 {
		return
	}
	var pressed []*node
	for _, n := range c.usable {
		if n.pressed {
			pressed = append(pressed, n)
		}
	}
	for len(pressed) > 0 && c.searches > 0 && !c.isFull() {
		busiest, most := 0, 0.0
		for i, n := range pressed {
			if excess := c.excess(n); excess > most {
				busiest, most = i, excess
			}
		}
		if most == 0 {
			return
		}
		if !c.relieve(pressed[busiest]) {
			pressed = slices.Delete(pressed, busiest, busiest+1)
		}
	}
}

// relieve plans one step that takes load off a node, and reports whether it did.
func (c *pass) relieve(n *node) bool {
	if c.isInFlux(n) {
		n.note = "its load has just changed, and is being measured anew"
		return false
	}
	parts, waiting := c.candidates(n)
	targets := c.coolest(n)
	for _, p := range parts {
		if p.leader == n && c.isOversized(p) && c.divide(p, n, answered, targets) {
			return p.step != nil
		}
	}

	best, ready := c.bestMoves(n, parts, targets)
	if ready.gain > 0 {
		return c.startMove(ready)
	}
	if best.gain > 0 || waiting || c.since(n.stirredAt) < calmTime || c.since(n.overSince) < calmTime {
		n.note = "the steps before have to finish and show in the figures first"
		return false
	}

	// The pieces are too coarse to even out, so cut a finer one.
	_, by := n.pool.ratio(n.work)
	for _, p := range parts[:min(len(parts), 3)] {
		if p.placed && c.since(p.changedAt) < 2*calmTime {
			n.note = "its partitions were split only a moment ago"
			return false
		}
		// The last second's profile says little of a load that swings.
		if p.swings <= 1 && p.surprisedAt.IsZero() && c.divide(p, n, by, targets) {
			return false
		}
	}
	n.note = "any move would only make another node as busy"
	if len(targets) == 0 {
		n.note = "no other node can take load"
	}
	for _, remedy := range []Action{MoveReplica, MoveLeader} {
		if c.policy.mode(remedy) == Off {
			n.note = c.policy.setting(remedy)
		}
	}
	return false
}

// isInFlux reports whether reports have left the estimates of much of a node's load.
func (c *pass) isInFlux(n *node) bool {
	doubtful := 0.0
	for _, p := range n.parts {
		if p.isOn(n) && !p.surprisedAt.IsZero() {
			doubtful += p.workOn(n)[spent]
		}
	}
	return doubtful > n.work[spent]/4
}

// isOversized reports whether a partition is so much more than one node should carry
// that moves need not be tried first. A piece of a recent split gets the benefit of
// the doubt: a load that wanders makes each piece look too large in its turn.
func (c *pass) isOversized(p *part) bool {
	limit := 1.3
	if p.placed && c.since(p.changedAt) < 2*calmTime {
		limit = 3.3
	}
	// One of many on its node is better moved first, and split where it lands.
	return p.workAs(true)[answered] > max(limit*p.pool.mean[answered], p.leader.work[answered]/4)
}

// candidates returns the partitions that load a node and can be given a step, the
// heaviest first, and whether there are others that soon can.
func (c *pass) candidates(n *node) (parts []*part, waiting bool) {
	for _, p := range n.parts {
		if !p.isOn(n) || p.workOn(n)[spent] < n.work[spent]*n.leastRelief() {
			continue
		}
		// While a load is taking the estimate by surprise, the estimate is wrong.
		if p.isFree() && p.settled && !p.blind && p.surprisedAt.IsZero() && len(p.voters) == len(p.Replicas) {
			parts = append(parts, p)
		} else {
			waiting = true
		}
	}
	slices.SortStableFunc(parts, func(a, b *part) int { return cmp.Compare(b.workOn(n)[spent], a.workOn(n)[spent]) })
	return parts[:min(len(parts), maxCandidates)], waiting
}

// coolest returns the nodes that are most worth trying as targets for load.
func (c *pass) coolest(source *node) []*node {
	return c.lowest(source, func(n *node) float64 {
		return n.work[answered]/n.pool.mean[answered] + n.work[spent]/n.pool.mean[spent] + float64(n.copies)*0.01
	})
}

// bestMoves returns the move that gains most, and the best of those that can start
// now and are not a poor substitute for it. A gain of 0 means that there is none.
func (c *pass) bestMoves(from *node, parts []*part, targets []*node) (best, ready move) {
	for _, p := range parts {
		if c.isPinned(p) {
			continue
		}
		try := func(m move) {
			if m.gain = c.gain(m); m.gain > best.gain {
				best = m
			}
			if m.gain > ready.gain && p.moves < maxMoves && c.obstacle(p, m.step()) == "" {
				ready = m
			}
		}
		if p.leader == from && c.policy.mode(MoveLeader) != Off {
			for _, to := range p.voters {
				if to != from && to.mayLead() && p.isCurrent(to) {
					try(move{part: p, from: from, to: to})
				}
			}
		}
		if c.policy.mode(MoveReplica) != Off {
			for _, to := range targets {
				if c.mayMove(p, from, to) {
					try(move{part: p, from: from, to: to, copies: true})
				}
			}
		}
	}
	if ready.copies && ready.gain < best.gain/2 {
		ready = move{}
	}
	return best, ready
}

// leastRelief is the part of its load that a move must take off a node. It is less
// where the load comes in many small partitions.
func (n *node) leastRelief() float64 { return min(0.03, 0.5/float64(len(n.parts)+1)) }

// gain returns how much a move evens the load, or 0 if that is not worth it.
func (c *pass) gain(m move) float64 {
	if m.to.pool != m.from.pool || m.mixes() && !c.isCrowded(m.from) {
		return 0
	}
	shifted := m.shifted()
	if _, by := m.from.pool.ratio(m.from.work); shifted[by] < m.from.work[by]*m.from.leastRelief() {
		return 0
	}
	var gain, size float64
	for by := range shifted {
		x := shifted[by] / m.from.pool.mean[by]
		gain += x * ((m.from.work[by]-m.to.work[by])/m.from.pool.mean[by] - x)
		size += x
	}
	// The margin grows with the load that is moved, as the error in measuring it does.
	if gain < size*moveMargin*max(1, 2*size) {
		return 0
	}
	if m.copies { // a lead moves for free, and a small replica sooner than a large one
		gain *= 0.8 / (1 + float64(m.part.SizeBytes)/(256<<20))
	}
	if c.isShunned(m.to) {
		gain /= 4
	}
	if m.mixes() {
		gain /= 4
	}
	return gain
}

func (c *pass) startMove(m move) bool {
	p, step := m.part, m.step()
	step.Diagnosis = c.diagnose(p)
	what := fmt.Sprintf("the lead of partition %d", p.ID)
	if m.copies {
		what = fmt.Sprintf("its replica of partition %d", p.ID)
		if step.Lead {
			what += " and the lead"
		}
	}
	_, by := m.from.pool.ratio(m.from.work)
	shifted := m.shifted()[by]
	reason := fmt.Sprintf("%s Moving %s (%s) to node %d should bring node %d to %.2f× and node %d to %.2f×.",
		c.describeNode(m.from), what, c.traffic(p), m.to.ID,
		m.from.ID, (m.from.work[by]-shifted)/m.from.pool.mean[by], m.to.ID, (m.to.work[by]+shifted)/m.from.pool.mean[by])
	if c.policy.mode(step.Action) == Observe {
		m.from.note = c.policy.setting(step.Action)
		c.propose(step, reason)
		return false
	}
	p.moves, p.placed = p.moves+1, true
	return c.start(p, step, "%s", reason)
}

// diagnose names the heat of a partition that is moved or split for load.
func (c *pass) diagnose(p *part) hotspot.Diagnosis {
	for _, key := range c.Load.Keys {
		if key.Diagnosis == "" {
			break
		}
		if p.Range.Contains(key.Address) && float64(key.Recent.Heat()) > p.heat/2 && !c.isSpread(key) {
			return key.Diagnosis
		}
	}
	return hotspot.HotRange
}
