package model

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
)

const (
	// The load counts as even while no node carries more than evenRatio times the mean.
	evenRatio = 1.3
	// The baseline is an average over about this much time of even load.
	baselineTime = 4 * time.Second
	// Throughput below keptShare of the baseline has been lost, and throughput above grownShare of it is
	// new load, which the baseline says nothing about.
	keptShare, grownShare = 0.9, 1.5
)

// baseline is how the cluster did when its load was last even, which is the best that evening the load
// again can be expected to bring back. So if one rearrangement gains nothing, the baseline that it
// leaves holds the planner back from the next.
type baseline struct {
	heat    float64
	cpuWait time.Duration
	// nodes is how many were usable. With more, the cluster could do better than it ever has.
	nodes int
}

// watch takes in one pass, and returns the baseline.
func (b *baseline) watch(c *Cluster) baseline {
	if len(c.usable) == 0 || len(c.Running) > 0 || slices.ContainsFunc(c.usable, func(n *Node) bool {
		ratio, _ := n.pool.Ratio(n.work)
		return ratio > evenRatio && c.IsAboveFloor(n.work)
	}) {
		return *b
	}
	var cpuWait time.Duration
	for _, n := range c.usable {
		cpuWait += n.CPUWait / time.Duration(len(c.usable))
	}
	weight := c.elapsed.Seconds() / baselineTime.Seconds()
	b.nodes = len(c.usable)
	b.heat += (float64(c.Load.Total.Heat()) - b.heat) * weight
	b.cpuWait += time.Duration(float64(cpuWait-b.cpuWait) * weight)
	return *b
}

// BaselineHeat returns what the cluster served when its load was last even.
func (c *Cluster) BaselineHeat() float64 { return c.baseline.heat }

// IsUnharmed reports whether there is evidence that callers are no worse off for a node's excess load.
func (c *Cluster) IsUnharmed(n *Node) bool {
	heat, before := float64(c.Load.Total.Heat()), c.baseline
	switch {
	case before.nodes < len(c.usable) || before.heat <= float64(c.Policy.HotFloor) || heat < keptShare*before.heat:
		return false
	case before.cpuWait > placement.StarvedWait: // The cluster was full even then, so only its throughput tells.
		return true
	}
	return heat < grownShare*before.heat && n.CPUWait <= placement.StarvedWait
}
