package model

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
)

const (
	// The load counts as even while no node carries more than evenRatio times the mean, and none is still being relieved.
	evenRatio = 1.3
	// The baseline is an average over about this much time of even load.
	baselineTime = 4 * time.Second
	// It falls fallSlowness times slower, because throughput drops a moment before the reports show why.
	fallSlowness = 3
	// Callers count as harmed once throughput has fallen short of keptShare of the baseline by a total of
	// lossBudget seconds' worth: half the throughput takes one second, and a brief dip never counts.
	keptShare, lossBudget = 0.9, 0.4
	// A loss counts for at most mostLost, so two seconds at the baseline's throughput make it good.
	mostLost = lossBudget + 0.2
	// On a full cluster, an incident begins with only this much of the budget.
	onsetLossBudget = 0.05
	// Throughput above grownShare of the baseline is new load, which the baseline says nothing about.
	grownShare = 1.5
	// Uneven load that harms nobody is evened out once it has lasted harmlessTime, so that it does not
	// keep using up one node's headroom. Heat that moves on sooner costs no step.
	harmlessTime = 30 * time.Second
)

// baseline is how the cluster did when its load was last even, which is the best that evening the load
// again can be expected to bring back. So if one rearrangement gains nothing, the baseline that it
// leaves holds the planner back from the next.
type baseline struct {
	heat    float64
	cpuWait time.Duration
	// nodes is how many were usable. With more, the cluster could do better than it ever has.
	nodes int
	// lost is how much of lossBudget is used. Once all is, that stands until the load is even or surges anew,
	// so that a rearrangement does not stop half way. On a full cluster it stands only until the throughput is back,
	// because further steps would cost more than they gain.
	lost float64
}

// wasFull reports whether the nodes were short of CPU even then.
func (b *baseline) wasFull() bool { return b.cpuWait > placement.StarvedWait }

// watch takes in one pass, and returns the baseline.
func (b *baseline) watch(c *Cluster) baseline {
	heat := float64(c.Load.Total.Heat())
	busy := slicex.Filter(c.usable, func(n *Node) bool {
		ratio, _ := n.pool.Ratio(n.work)
		return ratio > evenRatio || c.Excess(n) > Slack && c.Since(n.disturbedAt) < harmlessTime
	})
	if len(c.Running) > 0 || slices.ContainsFunc(busy, func(n *Node) bool { return c.IsAboveFloor(n.work) }) {
		if b.heat > 0 && (b.lost < lossBudget || b.wasFull()) {
			b.lost = min(max(0, b.lost+(keptShare-heat/b.heat)*c.elapsed.Seconds()), mostLost)
		}
		return *b
	}
	if len(busy) > 0 { // A load that is too light to be evened says nothing of what an even one could do.
		heat = 0
	}
	var cpuWait time.Duration
	for _, n := range c.usable {
		cpuWait += n.CPUWait / time.Duration(len(c.usable))
	}
	weight := c.elapsed.Seconds() / baselineTime.Seconds()
	b.nodes, b.lost = len(c.usable), 0
	b.cpuWait += time.Duration(float64(cpuWait-b.cpuWait) * weight)
	if heat > 0 && heat < b.heat {
		weight /= fallSlowness
	}
	b.heat += (heat - b.heat) * weight
	return *b
}

// noteIncident has a new incident judged by its own loss. Nodes that were short of CPU already can show
// harm in no other way, so their loss is believed sooner.
func (b *baseline) noteIncident() {
	if b.lost = 0; b.wasFull() {
		b.lost = lossBudget - onsetLossBudget
	}
}

// BaselineHeat returns what the cluster served when its load was last even.
func (c *Cluster) BaselineHeat() float64 { return c.baseline.heat }

// HarmlessFor returns how much longer a node's excess load is to be left alone, because callers are no
// worse off for it. That is not positive if they are, or if nothing shows that they are not.
func (c *Cluster) HarmlessFor(n *Node) time.Duration {
	switch before := c.baseline; {
	case before.nodes < len(c.usable) || before.heat <= float64(c.Policy.HotFloor) || before.lost >= lossBudget:
		return 0
	case before.wasFull(): // There is no headroom to win back.
		return max(harmlessTime, c.Policy.CoolDown) - c.Since(n.busySince)
	case c.smoothedHeat > grownShare*before.heat || n.CPUWait > placement.StarvedWait:
		return 0
	}
	return harmlessTime - c.Since(n.busySince)
}
