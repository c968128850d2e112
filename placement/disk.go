package placement

import "time"

// freeTime is the pause between moves off a full disk: the space of a replica that
// has left comes back only with compaction.
const freeTime = 10 * time.Second

// freeDisks moves the largest replicas off nodes whose disks are nearly full.
func (c *pass) freeDisks() {
	for _, from := range c.usable {
		if from.fullness(0) > fullDisk && c.since(from.freedAt) >= freeTime && c.searches > 0 {
			c.freeDisk(from)
		}
	}
}

func (c *pass) freeDisk(from *node) {
	targets := c.lowest(from, func(n *node) float64 { return n.fullness(0) })
	var best move
	for _, p := range from.parts {
		if p.step != nil && p.step.From == from.ID && p.step.copies() {
			from.freedAt = c.Now
			return
		}
		if !p.isFree() || c.isPinned(p) || p.SizeBytes == 0 || best.part != nil && p.SizeBytes <= best.part.SizeBytes {
			continue
		}
		for _, to := range targets {
			if to.fullness(p.SizeBytes) < tightDisk && c.mayMove(p, from, to) && c.obstacle(p, p.moveReplica(from, to)) == "" {
				best = move{part: p, from: from, to: to, copies: true}
				break
			}
		}
	}
	if p := best.part; p != nil {
		from.freedAt = c.Now
		c.start(p, best.step(), "Node %d's disk is %s full. Moving its replica of partition %d (%s) to node %d, whose disk is %s full.",
			from.ID, percent(from.fullness(0)), p.ID, size(p.SizeBytes), best.to.ID, percent(best.to.fullness(0)))
	}
}
