package placement

import (
	"math"
	"time"
)

const (
	// A node is relieved once its excess over the tolerance, times the seconds that
	// this has lasted, reaches patience. An excess below slight counts for less, as it is
	// more likely to be noise: 30% takes one second, 10% three and 5% twelve.
	patience = 0.3
	slight   = 0.1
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
func (c *pass) tolerance() float64 {
	return 0.05 + 0.7/math.Sqrt(max(c.mean[answered]/c.grain(), 10))
}

// grain is the heat of an average request. A few large ones are noisier than many
// small ones.
func (c *pass) grain() float64 {
	total := c.Load.Total
	return max(1, (float64(total.Heat())-total.Absorbed)/max(total.Served(), 1))
}

// ratio returns work over the mean, by the measure in which that is highest.
func (c *pass) ratio(w work) (float64, measure) {
	if c.mean[answered] <= 0 {
		return 0, answered
	}
	a, s := w[answered]/c.mean[answered], w[spent]/c.mean[spent]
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
	ratio, _ := c.ratio(n.work)
	return max(0, ratio-1-c.tolerance())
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
		p.excess += excess * min(1, excess/slight) * c.elapsed.Seconds()
		if !p.pressed && p.excess >= patience*math.Exp2(p.strikes) && c.since(p.overSince) >= shortestExcess {
			p.pressed, p.strikes = true, min(p.strikes+1, maxStrikes)
		}
	}
}
