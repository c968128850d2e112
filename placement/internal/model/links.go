package model

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
)

const (
	// A node's links are slow at slowFactor times the usual round trip, but never below minSlowTrip.
	slowFactor  = 5
	minSlowTrip = 30 * time.Millisecond
	// A node that is short of CPU answers late too, and taking all its leaders away would only
	// move that trouble to another node. So a node that is starved, or busier than the others, has a higher limit.
	minBusySlowTrip = 250 * time.Millisecond
	slowTime        = 5 * time.Second
)

// link tracks whether a node's links to its peers are slow. Once they have been slow for
// slowTime, the node may lead nothing until they have been fast for a cool-down.
type link struct {
	slow                bool
	slowSince, slowAt   time.Time
	slowTrip, usualTrip time.Duration
}

// SlowRoundTrip returns the node's round trip when it was last found slow, and that of most nodes then.
func (n *Node) SlowRoundTrip() (own, usual time.Duration) { return n.slowTrip, n.usualTrip }

func watchLinks(c *Cluster) {
	var trips []time.Duration
	for _, n := range c.usable {
		if n.RoundTrip > 0 {
			trips = append(trips, n.RoundTrip)
		}
	}
	slices.Sort(trips)
	var usual time.Duration
	if len(trips) > 0 {
		usual = trips[len(trips)/2]
	}
	slow := 0
	for _, n := range c.usable {
		if n.slow = n.slow && c.Since(n.slowAt) < c.Policy.CoolDown; n.slow {
			slow++
		}
	}
	for _, n := range c.usable {
		limit := max(minSlowTrip, slowFactor*usual)
		if !n.busySince.IsZero() || n.CPUWait > placement.StarvedWait {
			limit = max(limit, minBusySlowTrip)
		}
		if n.slowSince = c.HeldSince(n.slowSince, n.RoundTrip >= limit); n.slowSince.IsZero() || c.Since(n.slowSince) < slowTime {
			continue
		}
		n.slowAt, n.slowTrip, n.usualTrip = c.Now, n.RoundTrip, usual
		// A majority of the nodes must remain able to lead.
		if !n.slow && 2*(slow+1) < len(c.usable) {
			n.slow = true
			slow++
		}
	}
}
