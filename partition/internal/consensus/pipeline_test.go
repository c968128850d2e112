package consensus

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	roundTrip = 40 * time.Millisecond
	farFactor = 5
)

// slowDown gives each message half of roundTrip, unless lose returns true for it.
func (c *cluster) slowDown(lose func(*peerpb.Message) bool) {
	c.latency.Store(int64(roundTrip))
	c.route.Store(new(func(_, _ keyspace.NodeID, m *peerpb.Message) []time.Duration {
		if lose(m) {
			return nil
		}
		return []time.Duration{roundTrip / 2}
	}))
}

// overlap begins some rounds as far apart as the leader says, and returns how long the slowest took.
func overlap(leader *Group, rounds int, round func(int)) time.Duration {
	var mu sync.Mutex
	var slowest time.Duration
	var running sync.WaitGroup
	for i := range rounds {
		running.Go(func() {
			began := time.Now()
			round(i)
			mu.Lock()
			defer mu.Unlock()
			slowest = max(slowest, time.Since(began))
		})
		time.Sleep(leader.Spacing())
	}
	running.Wait()
	return slowest
}

func (c *cluster) proposeOverlapping(entries int) time.Duration {
	leader := c.leader().group()
	return overlap(leader, entries, func(i int) {
		if _, err := leader.Propose(c.t.Context(), fmt.Append(nil, i)); err != nil {
			c.t.Errorf("proposal %d: %v", i, err)
		}
	})
}

func TestOverlappingEntriesEachTakeOneRoundTrip(t *testing.T) {
	withRunning(t, three, func(c *cluster) {
		var sent atomic.Int64
		c.slowDown(func(m *peerpb.Message) bool { sent.Add(int64(len(m.GetAppend().GetEntries()))); return false })
		if slowest := c.proposeOverlapping(30); slowest != roundTrip {
			c.t.Errorf("in virtual time, the slowest entry took %s", slowest)
		}
		if gap := c.leader().group().EntrySpacing(); gap != roundTrip/roundsPerTrip {
			c.t.Errorf("with quick disks and equally distant followers, entries are %s apart", gap)
		}
		if sent.Load() != 2*30 {
			c.t.Errorf("30 entries were sent %d times to two followers", sent.Load())
		}
	})
}

func TestEntryThatWasSentAheadAndLostIsSentAgain(t *testing.T) {
	withRunning(t, []keyspace.NodeID{1, 2}, func(c *cluster) {
		var appends atomic.Int64
		c.slowDown(func(m *peerpb.Message) bool { return len(m.GetAppend().GetEntries()) > 0 && appends.Add(1) == 3 })
		c.proposeOverlapping(6)
		c.settle()
		if got := c.followers()[0].state.Load().values; len(got) != 6 {
			c.t.Errorf("the follower has applied %v", got)
		}
	})
}

func TestOverlappingReadRoundsEachTakeOneRoundTrip(t *testing.T) {
	withRunning(t, three, func(c *cluster) {
		c.slowDown(func(*peerpb.Message) bool { return false })
		leader := c.leader()
		slowest := overlap(leader.group(), 30, func(i int) {
			if _, _, ok := leader.leaderIndex(); !ok {
				c.t.Errorf("round %d failed", i)
			}
		})
		if slowest != roundTrip {
			c.t.Errorf("in virtual time, the slowest round took %s", slowest)
		}
	})
}

func TestRoundsOverlapOnlyOnASlowNetworkWithCPUToSpare(t *testing.T) {
	n := &Node{Shortage: new(syncx.Shortage)}
	if n.Spacing(time.Millisecond) != 0 || n.Spacing(roundTrip) == 0 {
		t.Errorf("the spacing is %s on a fast network, and %s on a slow one", n.Spacing(time.Millisecond), n.Spacing(roundTrip))
	}
	if n.Shortage.Set(true); n.Spacing(roundTrip) != 0 {
		t.Error("rounds overlap on a node that is short of CPU")
	}
}

// proposeSteadily paces some entries as a busy writer does, and returns how long the last one took.
func (c *cluster) proposeSteadily(entries int) time.Duration {
	leader, shares := c.leader().group(), semaphore.NewWeighted(MaxInFlight)
	var took atomic.Int64
	var running sync.WaitGroup
	for i := range entries {
		gap, weight := leader.EntrySpacing(), int64(1)
		if gap == 0 {
			weight = MaxInFlight
		}
		_ = shares.Acquire(c.t.Context(), weight)
		running.Go(func() {
			defer shares.Release(weight)
			began := time.Now()
			if _, err := leader.Propose(c.t.Context(), fmt.Append(nil, i)); err != nil {
				c.t.Errorf("proposal %d: %v", i, err)
			}
			took.Store(int64(time.Since(began)))
		})
		time.Sleep(gap)
	}
	running.Wait()
	return time.Duration(took.Load())
}

func TestFarFollowerKeepsUpWithOverlappingEntries(t *testing.T) {
	withRunning(t, three, func(c *cluster) {
		far := c.followers()[0]
		c.latency.Store(int64(roundTrip))
		c.far.Store(uint64(far.ID))
		c.route.Store(new(func(from, to keyspace.NodeID, _ *peerpb.Message) []time.Duration {
			if from == far.ID || to == far.ID {
				return []time.Duration{farFactor * roundTrip / 2}
			}
			return []time.Duration{roundTrip / 2}
		}))
		c.proposeSteadily(200)
		if behind := c.leader().group().LastIndex() - far.group().LastIndex(); behind > MaxInFlight {
			c.t.Errorf("the far follower is %d entries behind", behind)
		}
	})
}

func TestOverlappingEntriesDoNotQueueAtASlowDisk(t *testing.T) {
	for _, syncTime := range []time.Duration{roundTrip / 2, 2 * roundTrip} {
		withRunning(t, three, func(c *cluster) {
			synctest.Wait()
			for _, follower := range c.followers() {
				follower.BeforeAppend = func() { time.Sleep(syncTime) }
			}
			c.slowDown(func(*peerpb.Message) bool { return false })
			if took := c.proposeSteadily(60); took > roundTrip+2*syncTime {
				c.t.Errorf("in virtual time, with syncs of %s, an entry took %s", syncTime, took)
			}
		})
	}
}
