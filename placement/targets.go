package placement

import (
	"cmp"
	"slices"
)

// How full a disk may be: above fullDisk replicas leave, and above tightDisk only
// repairs bring new ones. The gap keeps them from moving back.
const (
	fullDisk  = 0.90
	tightDisk = 0.80
)

// fullness is the part of the node's disk in use once it has taken more bytes.
func (n *node) fullness(moreBytes int64) float64 {
	if n.DiskBytes == 0 {
		return 0
	}
	return 1 - (float64(n.FreeBytes)-float64(n.incomingBytes+moreBytes))/float64(n.DiskBytes)
}

// canHold reports whether the replica fits at all. A copy needs its size twice over
// while it is installed.
func (n *node) canHold(p *part) bool { return n.fullness(2*p.SizeBytes) < 1 }

// mayMove reports whether a replica that need not move can go to a node.
func (c *pass) mayMove(p *part, from, to *node) bool {
	if !to.isUsable() || to.pool != p.pool || p.isOn(to) || from == p.leader && !to.mayLead() {
		return false
	}
	// Nodes that share a disk are equally full, and a move between them is harmless.
	roomy := to.fullness(p.SizeBytes) < max(tightDisk, min(from.fullness(0)+0.01, 1))
	return roomy && to.canHold(p) && p.keepsZones(from, to) && p.isSound()
}

// lowest returns the few usable nodes of the source's pool with the lowest score, lowest first, and then
// the lowest in the source's own zone, to which any of its replicas may go.
func (c *pass) lowest(source *node, score func(*node) float64) []*node {
	c.searches--
	var anywhere, nearby shortlist
	for _, n := range source.pool.usable {
		if n == source {
			continue
		}
		s := score(n)
		anywhere.offer(n, s, 6)
		if n.Zone == source.Zone {
			nearby.offer(n, s, 3)
		}
	}
	var nodes []*node
	for _, s := range append(anywhere, nearby...) {
		if !slices.Contains(nodes, s.node) {
			nodes = append(nodes, s.node)
		}
	}
	return nodes
}

type scored struct {
	node  *node
	score float64
}

type shortlist []scored

func (l *shortlist) offer(n *node, score float64, size int) {
	at := len(*l)
	for at > 0 && score < (*l)[at-1].score {
		at--
	}
	if at < size {
		*l = slices.Insert(*l, at, scored{n, score})
		*l = (*l)[:min(len(*l), size)]
	}
}

// home returns the best node for a replica that a partition must have, in place of
// the one on from if that is not nil. The node may be too busy to take it yet.
func (c *pass) home(p *part, from *node) *node {
	c.searches--
	var best *node
	var bestFlaws int
	for _, n := range c.usable {
		if p.isOn(n) || !n.canHold(p) {
			continue
		}
		flaws := 0
		for _, flaw := range [...]bool{p.hasZone(n.Zone, from), n.pool != p.pool, n.fullness(p.SizeBytes) > tightDisk, c.isShunned(n), n.slow, !c.canCopy(n)} {
			if flaws *= 2; flaw {
				flaws++
			}
		}
		if best == nil || cmp.Or(cmp.Compare(flaws, bestFlaws), cmp.Compare(n.replicas, best.replicas), cmp.Compare(n.work[spent], best.work[spent])) < 0 {
			best, bestFlaws = n, flaws
		}
	}
	return best
}

// successor returns the voter best fit to take over the lead, or nil.
func (c *pass) successor(p *part) *node {
	var best *node
	for _, n := range p.voters {
		if n == p.leader || !n.mayLead() || !p.isCurrent(n) {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(n.work[answered], best.work[answered]), cmp.Compare(n.leaders, best.leaders)) < 0 {
			best = n
		}
	}
	return best
}
