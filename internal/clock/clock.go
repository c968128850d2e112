// Package clock tells the cluster's time, which stamps log entries and so decides
// when keys expire and when retries are forgotten.
//
// A partition's time never goes back, so one leader with a clock far ahead would
// do lasting harm. Each node therefore goes by the median of the members' wall
// clocks, and carries it forward on its monotonic clock: a jump of its own wall
// clock changes nothing until most members agree. No read relies on this for its
// consistency.
package clock

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// A peer's last reading counts for this long, so that a node that is cut off does
// not fall back on its own clock while its entries could still commit.
const readingLife = 10 * time.Minute

// Clock is safe for concurrent use.
type Clock struct {
	wall  func() time.Time
	start time.Time
	// origin is the cluster's time at start, in Unix nanoseconds.
	origin atomic.Int64

	mu       sync.Mutex
	readings map[keyspace.NodeID]reading
}

type reading struct {
	origin int64
	at     time.Duration
}

// New returns a clock that begins with this node's wall clock; nil means time.Now.
func New(wall func() time.Time) *Clock {
	if wall == nil {
		wall = time.Now
	}
	c := &Clock{wall: wall, start: time.Now(), readings: map[keyspace.NodeID]reading{}}
	c.origin.Store(wall().UnixNano())
	return c
}

// Now returns the cluster's time.
func (c *Clock) Now() time.Time { return time.Unix(0, c.origin.Load()+int64(c.Uptime())) }

// Wall returns this node's own wall clock, for its peers to Observe.
func (c *Clock) Wall() time.Time { return c.wall() }

// Uptime returns the monotonic time since the clock was made.
func (c *Clock) Uptime() time.Duration { return time.Since(c.start) }

// Observe takes in a peer's wall clock.
func (c *Clock) Observe(peer keyspace.NodeID, wall time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.Uptime()
	c.readings[peer] = reading{origin: wall.UnixNano() - int64(now), at: now}
	c.settle()
}

// Settle follows this node's own wall clock, as far as its peers allow.
func (c *Clock) Settle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settle()
}

func (c *Clock) settle() {
	// In this order, a pause between the two readings errs towards the past.
	wall, now := c.wall(), c.Uptime()
	origins := []int64{wall.UnixNano() - int64(now)}
	for peer, r := range c.readings {
		if now-r.at > readingLife {
			delete(c.readings, peer)
			continue
		}
		origins = append(origins, r.origin)
	}
	slices.Sort(origins)
	// With an even number, any time between the middle two is a median, so the
	// clock stays put if it can. Having heard just one peer, it takes the earlier:
	// it may have started from a wrong clock, and running late does no lasting harm.
	low, high := origins[(len(origins)-1)/2], origins[len(origins)/2]
	if len(origins) == 2 {
		high = low
	}
	c.origin.Store(min(max(c.origin.Load(), low), high))
}
