package placement

import (
	"slices"
	"time"
)

const (
	// Links are slow at slowFactor times the usual round trip, but never below slowTrip.
	slowFactor = 5
	slowTrip   = 30 * time.Millisecond
	// A node that is short of CPU answers late too, and taking all its leads would
	// only move that trouble on. So one that is overloaded gets this much grace.
	busySlowTrip = 250 * time.Millisecond
	slowTime     = 5 * time.Second
)

// link tracks whether a node's links to its peers are slow. Once they have been for
// slowTime, it leads nothing until they have been fast for a cool-down.
type link struct {
	slow                bool
	slowSince, slowAt   time.Time
	slowTrip, usualTrip time.Duration
}

// watchLinks runs before the nodes' work is summed, since that depends on who may lead.
func (c *pass) watchLinks() {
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
		if n.slow = n.slow && c.since(n.slowAt) < c.policy.CoolDown; n.slow {
			slow++
		}
	}
	for _, n := range c.usable {
		limit := max(slowTrip, slowFactor*usual)
		if !n.overSince.IsZero() {
			limit = max(limit, busySlowTrip)
		}
		if n.RoundTrip < limit {
			n.slowSince = time.Time{}
			continue
		}
		if n.slowSince.IsZero() {
			n.slowSince = c.Now
		}
		if c.since(n.slowSince) < slowTime {
			continue
		}
		n.slowAt, n.slowTrip, n.usualTrip = c.Now, n.RoundTrip, usual
		// Most nodes must remain to lead.
		if !n.slow && 2*(slow+1) < len(c.usable) {
			n.slow = true
			slow++
		}
	}
}
