package model

import (
	"math"
	"time"
)

const (
	// Slack is the excess load that a node may carry for good. The node is overloaded once its
	// excess beyond Slack, times the seconds that this has lasted, reaches excessBudget: 30% takes
	// one second, and 3% takes ten.
	Slack        = 0.07
	excessBudget = 0.3
	// No excess is acted on before it has lasted shortestExcess, or SurgeWait if a surge brought it.
	shortestExcess = time.Second
	// The budget doubles each time that a node becomes overloaded, up to maxOverloads times, and
	// halves with each overloadMemory. That stops the planner from chasing a load that swings.
	maxOverloads   = 5
	overloadMemory = 30 * time.Second
	// For sharingTime after a split for load, an excess beyond Slack needs no budget. The pieces are being
	// shared out then, and a node that was within the tolerance a moment ago may have been given one too many.
	sharingTime = 8 * time.Second
)

// pressure tracks how far and how long a node has been busier than the mean.
type pressure struct {
	busySince time.Time
	// excessSeconds is how much of the budget is used.
	excessSeconds float64
	overloads     float64
	overloaded    bool
}

// reset forgets the present excess, but not how often the node has been overloaded.
func (p *pressure) reset() { *p = pressure{overloads: p.overloads} }

// IsOverloaded reports whether the node has been too busy for long enough to be relieved. That
// holds until it is back within the tolerance.
func (n *Node) IsOverloaded() bool { return n.overloaded }

// BusySince returns since when the node has been past the tolerance, or the zero time if it is not.
func (n *Node) BusySince() time.Time { return n.busySince }

// Tolerance returns how far above its pool's mean a node may stay, as a fraction of the mean. It
// is wider at low rates, which are noisier.
func (c *Cluster) Tolerance(pool *Pool) float64 {
	return 0.05 + 0.7/math.Sqrt(max(pool.mean[Answered]/c.heatPerRequest(), 10))
}

// heatPerRequest is a measure of noise: a few large requests vary more than many small ones.
func (c *Cluster) heatPerRequest() float64 {
	total := c.Load.Total
	return max(1, (float64(total.Heat())-total.Absorbed)/max(total.Served(), 1))
}

// IsAboveFloor reports whether some work is above the hot-floor setting by either measure.
func (c *Cluster) IsAboveFloor(w Work) bool {
	return max(w[Answered], w[Spent]/followerWriteCost) > float64(c.Policy.HotFloor)
}

// Excess returns how far a node is past the tolerance, as a fraction of the mean.
func (c *Cluster) Excess(n *Node) float64 {
	if !c.IsAboveFloor(n.work) {
		return 0
	}
	ratio, _ := n.pool.Ratio(n.work)
	return max(0, ratio-1-c.Tolerance(n.pool))
}

func (h *History) watchPressure(c *Cluster) {
	shortest := shortestExcess
	if c.IsSurging() {
		shortest = SurgeWait
	}
	for _, n := range c.nodes {
		n.overloads = max(0, n.overloads-c.elapsed.Seconds()/overloadMemory.Seconds())
		excess := c.Excess(n)
		if excess == 0 {
			n.reset()
			continue
		}
		n.busySince = c.HeldSince(n.busySince, true)
		n.excessSeconds = max(0, n.excessSeconds+(excess-Slack)*c.elapsed.Seconds())
		heavy := n.excessSeconds >= excessBudget*math.Exp2(n.overloads) || excess > Slack && c.Since(h.splitAt) < sharingTime
		if !n.overloaded && heavy && c.Since(n.busySince) >= shortest {
			n.overloaded, n.overloads = true, min(n.overloads+1, maxOverloads)
		}
	}
}
