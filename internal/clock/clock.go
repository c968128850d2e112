// Package clock tells the cluster's time, which stamps log entries and so decides when keys
// expire and when retries are forgotten. No read relies on it for its consistency.
//
// A step forward deletes keys early, and a partition's time does not go back by itself, so a
// wall clock that jumps must never be believed. A running cluster therefore carries its time
// forward on the nodes' monotonic clocks, and only drifts towards the wall clocks of a majority.
// A node that starts takes the time from a running peer. Wall clocks set it only when the whole
// cluster starts, and when an operator resets it.
package clock

import (
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// readingLife is how long a peer's last report counts.
	readingLife = 2 * time.Second
	// After a start that skipped more than MaxSkew, nothing that expired in the gap is swept
	// for this long. If the wall clocks were wrong, a reset then brings those keys back.
	trialPeriod = 10 * time.Minute
)

// Epoch counts how often an operator has reset the cluster's time. Times of different epochs
// cannot be compared.
type Epoch uint32

// Reading is the cluster's time as one node tells it.
type Reading struct {
	Time  time.Time
	Epoch Epoch
	// Settled is false while the node has its time from fewer clocks than a majority's.
	Settled bool
}

// Clock is safe for concurrent use.
type Clock struct {
	wall  func() time.Time
	start time.Time
	// setting is replaced under mu.
	setting atomic.Pointer[setting]

	mu      sync.Mutex
	members int // 0 until it is known
	reports map[keyspace.NodeID]report
	starter starter
	steerer steerer
	// asleep is for how long the machine had been suspended when that was last looked at.
	asleep time.Duration
}

// setting is what readers of the time need.
type setting struct {
	origin origin
	epoch  Epoch
	// usable is set once the time is good enough to stamp entries with.
	usable, settled bool
	// wallsAhead is how far the wall clocks of a majority are ahead of the time, or behind it.
	wallsAhead time.Duration
	// Until the uptime trialEnds, and until the time is settled, sweeps go by trialOrigin.
	trialOrigin origin
	trialEnds   time.Duration
}

// report is what a peer last said, and the uptime at which it did.
type report struct {
	wall, time origin
	epoch      Epoch
	settled    bool
	at         time.Duration
}

// New returns the clock of a new cluster, which begins at this node's wall clock. A nil wall
// means time.Now.
func New(wall func() time.Time) *Clock {
	c := Resume(wall, Reading{})
	c.Found()
	return c
}

// Found makes the time that a clock was resumed with that of a new cluster. It is called before
// the clock is shared.
func (c *Clock) Found() {
	c.setting.Store(&setting{origin: c.setting.Load().origin, usable: true, settled: true})
}

// Resume returns the clock of a node that starts in an existing cluster. Last is the latest time
// that it knows of, if any. The time will not be earlier than that, provided that it was settled.
func Resume(wall func() time.Time, last Reading) *Clock {
	if wall == nil {
		wall = time.Now
	}
	c := &Clock{wall: wall, start: time.Now(), reports: map[keyspace.NodeID]report{}, asleep: timeAsleep()}
	if last.Time.IsZero() {
		last.Time = wall()
	}
	first := &setting{origin: originOf(last.Time, 0), epoch: last.Epoch}
	if last.Settled {
		c.starter.floor = first.origin
	}
	c.setting.Store(first)
	return c
}

// Now returns the cluster's time.
func (c *Clock) Now() time.Time { return c.At(c.Uptime()) }

// At is Now for a caller that has just read the uptime.
func (c *Clock) At(uptime time.Duration) time.Time { return c.setting.Load().origin.at(uptime) }

// Read returns the cluster's time with its epoch.
func (c *Clock) Read() Reading {
	s := c.setting.Load()
	return Reading{Time: s.origin.at(c.Uptime()), Epoch: s.epoch, Settled: s.settled}
}

// Usable reports whether the node knows the time well enough to lead a partition.
func (c *Clock) Usable() bool { return c.setting.Load().usable }

// SurelyPast returns a time that has passed even if the cluster's time has run ahead. What
// expired before it may be deleted for good.
func (c *Clock) SurelyPast() time.Time {
	s, uptime := c.setting.Load(), c.Uptime()
	past := s.origin.add(min(s.wallsAhead, 0))
	if uptime < s.trialEnds || s.trialEnds != 0 && !s.settled {
		past = min(past, s.trialOrigin)
	}
	return past.at(uptime)
}

// WallsAhead returns how far the wall clocks of a majority are ahead of the cluster's time. It is
// negative if they are behind, and 0 if no majority is on one side.
func (c *Clock) WallsAhead() time.Duration { return c.setting.Load().wallsAhead }

// Wall returns this node's own wall clock, for its peers to Observe.
func (c *Clock) Wall() time.Time { return c.wall() }

// Uptime returns the monotonic time since the clock was made.
func (c *Clock) Uptime() time.Duration { return time.Since(c.start) }

// SetMembers says of how many nodes a majority is needed.
func (c *Clock) SetMembers(members int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members = members
	c.adjust()
}

// Observe takes in a peer's wall clock, and its reading of the cluster's time if it gave one.
func (c *Clock) Observe(peer keyspace.NodeID, wall time.Time, theirs Reading) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countSleep()
	now := c.Uptime()
	c.reports[peer] = report{wall: originOf(wall, now), time: originOf(theirs.Time, now), epoch: theirs.Epoch, settled: theirs.Settled, at: now}
	s := *c.setting.Load()
	if theirs.Epoch > s.epoch { // an operator has reset the time
		s = setting{origin: c.reports[peer].time, epoch: theirs.Epoch}
		c.starter = starter{floor: s.origin}
		c.setting.Store(&s)
	}
	if !s.settled {
		c.adjust()
	}
}

// Adjust corrects the time by what is known of the other clocks. It is called several times a second.
func (c *Clock) Adjust() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countSleep()
	c.adjust()
}

func (c *Clock) adjust() {
	if c.members == 0 {
		return
	}
	s := *c.setting.Load()
	seen := c.knownClocks(s.epoch)
	if s.settled {
		s.origin = c.steerer.steer(s.origin, seen)
	} else if to, believed, settled := c.starter.choose(s.origin, seen); believed {
		if to.sub(s.origin) > MaxSkew {
			s.trialOrigin, s.trialEnds = s.origin, seen.uptime+trialPeriod
		}
		s.origin, s.usable, s.settled = to, true, settled
		c.steerer = steerer{last: seen.uptime}
	}
	s.wallsAhead = pull(s.origin, seen.walls, seen.quorum)
	c.setting.Store(&s)
}

func (c *Clock) knownClocks(epoch Epoch) clocks {
	// In this order, a pause between the two readings errs towards the past.
	wall, now := c.wall(), c.Uptime()
	maps.DeleteFunc(c.reports, func(_ keyspace.NodeID, r report) bool { return now-r.at > readingLife })
	seen := clocks{uptime: now, quorum: max(c.members, len(c.reports)+1)/2 + 1, walls: []origin{originOf(wall, now)}}
	for _, r := range c.reports {
		seen.walls = append(seen.walls, r.wall)
		if r.settled && r.epoch == epoch {
			seen.peers = append(seen.peers, r.time)
		}
	}
	return seen
}

// countSleep adds the time for which the machine was suspended, which Uptime leaves out.
func (c *Clock) countSleep() {
	if slept := timeAsleep() - c.asleep; slept > tolerance {
		s := *c.setting.Load()
		s.origin, c.asleep = s.origin.add(slept), c.asleep+slept
		c.setting.Store(&s)
		clear(c.reports)
	}
}

// ErrNoAgreement is why Reset fails.
var ErrNoAgreement = errors.New("no majority of the nodes is up with wall clocks that agree")

// Reset sets the cluster's time to that of the wall clocks, in a new epoch, and returns how far
// forward that is. Peers follow when they next Observe this node.
func (c *Clock) Reset() (time.Duration, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.setting.Load()
	seen := c.knownClocks(old.epoch)
	to, ok := agreed(seen.walls, seen.quorum)
	if !ok {
		return 0, ErrNoAgreement
	}
	c.setting.Store(&setting{origin: to, epoch: old.epoch + 1, usable: true, settled: true})
	c.steerer = steerer{last: seen.uptime}
	return to.sub(old.origin), nil
}
