package clock

import (
	"slices"
	"time"
)

const (
	// tolerance is how far two clocks may differ and still count as the same.
	tolerance = time.Second
	// agreement is how close together the wall clocks must be for a reset.
	agreement = 5 * time.Second
	// MaxSkew is the largest difference from the wall clocks that the cluster's time makes up
	// by itself. A larger one is either a jump, or needs a reset.
	MaxSkew = time.Minute
)

// origin is what a clock would have shown when this node started, in Unix nanoseconds. It stays
// the same while that clock runs truly, so readings of different moments can be compared.
type origin int64

func originOf(t time.Time, uptime time.Duration) origin {
	return origin(t.UnixNano()).add(-uptime)
}

func (o origin) at(uptime time.Duration) time.Time { return time.Unix(0, int64(o.add(uptime))) }
func (o origin) add(d time.Duration) origin        { return o + origin(d) }
func (o origin) sub(other origin) time.Duration    { return time.Duration(o - other) }

// clocks is all that a node knows of the time at one uptime.
type clocks struct {
	uptime time.Duration
	quorum int
	// walls has the wall clocks of this node and of the peers that it hears.
	walls []origin
	// peers has the cluster's time according to those peers that are sure of it.
	peers []origin
}

// pull returns how far a clock must move until no majority of some others is on one side of it.
func pull(own origin, others []origin, quorum int) time.Duration {
	if len(others) < quorum {
		return 0
	}
	sorted := slices.Sorted(slices.Values(others))
	return min(max(own, sorted[len(sorted)-quorum]), sorted[quorum-1]).sub(own)
}

// agreed returns the middle one of a majority of clocks that are close together, if there is one.
func agreed(all []origin, quorum int) (origin, bool) {
	sorted := slices.Sorted(slices.Values(all))
	for i := 0; i+quorum <= len(sorted); i++ {
		if sorted[i+quorum-1].sub(sorted[i]) <= agreement {
			return sorted[i+quorum/2], true
		}
	}
	return 0, false
}
