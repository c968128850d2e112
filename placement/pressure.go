package placement

import (
	"math"
	"time"
)

const (
	// A node is relieved once its excess beyond slack, times the seconds that this has
	// lasted, reaches patience: 30% takes one second, and 3% takes ten.
	patience = 0.3
	slack    = 0.07
	// An excess within slack is only trimmed as the end of a cure: if it has lasted
	// trimTime, within trimWindow of the node's last step. After that it is accepted,
	// or a node near the tolerance would set off a step at some random later time.
	trimTime   = 8 * time.Second
	trimWindow = 25 * time.Second
	// trimStrikes ends the trimming of a node that it does not settle.
	trimStrikes = 3
	// No excess is acted on sooner than this.
	shortestExcess = time.Second
	// Patience doubles each time that a node has to be relieved again, and halves
	// after strikeMemory. That stops the planner from chasing a load that swings.
	maxStrikes   = 5
	strikeMemory = 30 * time.Second
)

// pressure tracks how far and how long a node has been busier than the mean.
type pressure struct {
	overSince time.Time
	excess    float64
	strikes   float64
	// pressed holds until the node is back within the tolerance.
	pressed bool
}

// tolerance is how far above the mean a node may stay. Low rates are noisier.
func (c *pass) tolerance(l *pool) float64 {
	return 0.05 + 0.7/math.Sqrt(max(l.mean[answered]/c.grain(), 10))
}

// grain is the heat of an average request. A few large ones are noisier than many
// small ones.
func (c *pass) grain() float64 {
	total := c.Load.Total
	return max(1, (float64(total.Heat())-total.Absorbed)/max(total.Served(), 1))
}

// ratio returns work over the mean, by the measure in which that is highest.
func (l *pool) ratio(w work) (float64, measure) {
	if l.mean[answered] <= 0 {
		return 0, answered
	}
	a, s := w[answered]/l.mean[answered], w[spent]/l.mean[spent]
	if s > a {
		return s, spent
	}
	return a, answered
}

func (c *pass) isAboveFloor(w work) bool {
	return max(w[answered], w[spent]/followerWriteCost) > float64(c.policy.HotFloor)
}

// excess returns by how much a node is past the tolerance, as a part of the mean.
func (c *pass) excess(n *node) float64 {
	if !c.isAboveFloor(n.work) {
		return 0
	}
	ratio, _ := n.pool.ratio(n.work)
	return max(0, ratio-1-c.tolerance(n.pool))
}

func (c *pass) watchPressure() {
	for _, n := range c.nodes {
		p := &n.pressure
		p.strikes = max(0, p.strikes-c.elapsed.Seconds()/strikeMemory.Seconds())
		excess := c.excess(n)
		if excess == 0 {
			*p = pressure{strikes: p.strikes}
			continue
		}
		if p.overSince.IsZero() {
			p.overSince = c.Now
		}
		p.excess = max(0, p.excess+(excess-slack)*c.elapsed.Seconds())
		heavy := p.excess >= patience*math.Exp2(p.strikes) && c.since(p.overSince) >= shortestExcess
		trim := c.since(p.overSince) >= trimTime && c.since(n.stirredAt) < trimWindow && p.strikes < trimStrikes
		if !p.pressed && (heavy || trim) {
			p.pressed, p.strikes = true, min(p.strikes+1, maxStrikes)
		}
	}
}
