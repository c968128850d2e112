package clock

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	year = 365 * 24 * time.Hour
	tick = 250 * time.Millisecond
)

// cluster is some nodes' clocks in virtual time. A node that is down has none.
type cluster struct {
	t      interface{ Fatalf(string, ...any) }
	clocks []*Clock
	skews  []time.Duration
	last   []Reading
}

func newCluster(t interface{ Fatalf(string, ...any) }, nodes int) *cluster {
	c := &cluster{t: t, clocks: make([]*Clock, nodes), skews: make([]time.Duration, nodes), last: make([]Reading, nodes)}
	for i := range nodes {
		c.start(i)
	}
	c.run(time.Second)
	return c
}

func (c *cluster) start(nodes ...int) {
	for _, i := range nodes {
		c.clocks[i] = Resume(func() time.Time { return time.Now().Add(c.skews[i]) }, c.last[i])
		c.clocks[i].SetMembers(len(c.clocks))
	}
}

func (c *cluster) stop(nodes ...int) {
	for _, i := range nodes {
		if now := c.clocks[i].Read(); now.Settled {
			c.last[i] = now
		}
		c.clocks[i] = nil
	}
}

func (c *cluster) skew(by time.Duration, nodes ...int) {
	for _, i := range nodes {
		c.skews[i] = by
	}
}

func (c *cluster) run(d time.Duration) {
	for range d / tick {
		time.Sleep(tick)
		for i, from := range c.clocks {
			for j, to := range c.clocks {
				if from != nil && to != nil && i != j {
					to.Observe(keyspace.NodeID(i+1), from.Wall(), from.Read())
				}
			}
			if from != nil {
				from.Adjust()
			}
		}
	}
}

func (c *cluster) wantOffset(want time.Duration) {
	for i, clock := range c.clocks {
		if clock != nil && (!clock.Usable() || (time.Until(clock.Now())-want).Abs() > 10*time.Millisecond) {
			c.t.Fatalf("node %d is off by %s, want %s (usable: %t)", i, time.Until(clock.Now()), want, clock.Usable())
		}
	}
}

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestAJumpIsNotBelieved(t *testing.T) {
	inBubble(t, "by a lone node", func(t *testing.T) {
		c := newCluster(t, 1)
		c.skew(year, 0)
		c.run(time.Hour)
		c.wantOffset(0)
		if got := c.clocks[0].WallsAhead(); got != year {
			t.Errorf("the wall clock is said to be %s ahead", got)
		}
	})
	inBubble(t, "from all nodes", func(t *testing.T) {
		c := newCluster(t, 3)
		c.skew(year, 0, 1, 2)
		c.run(time.Minute)
		c.stop(1)
		c.start(1)
		c.run(time.Minute)
		c.wantOffset(0)
	})
	inBubble(t, "while the cluster starts", func(t *testing.T) {
		c := newCluster(t, 1)
		c.stop(0)
		c.skew(year, 0)
		c.start(0)
		if c.run(2 * time.Second); c.clocks[0].Usable() {
			t.Fatal("the node would lead")
		}
		c.skew(0, 0)
		c.run(tick)
		c.wantOffset(0)
	})
	inBubble(t, "from the first node to start", func(t *testing.T) {
		c := newCluster(t, 3)
		c.stop(0, 1, 2)
		c.run(time.Hour)
		c.skew(year, 0)
		c.start(0)
		c.run(time.Hour)
		c.start(1)
		c.run(outageWait + time.Second)
		c.wantOffset(0)
	})
}

func TestTimeThatPassedWhileAllWereDownCounts(t *testing.T) {
	for name, up := range map[string][]int{"with a majority": {0, 1, 2}, "with a minority": {0, 1}} {
		inBubble(t, name, func(t *testing.T) {
			c := newCluster(t, 5)
			c.stop(0, 1, 2, 3, 4)
			time.Sleep(year)
			c.skew(-20*year, 1)
			c.start(up...)
			c.run(minorityWait + time.Second)
			c.wantOffset(0)
			if lag := time.Since(c.clocks[0].SurelyPast()); lag < year {
				t.Errorf("keys that expired %s ago would be swept at once", lag)
			}
			c.start(3, 4)
			if c.run(trialPeriod); time.Since(c.clocks[0].SurelyPast()) > time.Second {
				t.Error("sweeps never catch up")
			}
		})
	}
}

func TestASmallCorrectionIsFollowedSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 3)
		c.skew(10*time.Second, 0, 1, 2)
		c.run(100 * time.Second)
		c.wantOffset(time.Second)
		c.run(time.Hour)
		c.wantOffset(10 * time.Second)
	})
}

func TestANodeThatLostTimeCatchesUpWithItsPeers(t *testing.T) {
	for name, lost := range map[string]time.Duration{"paused": time.Hour, "raced": -time.Hour} {
		inBubble(t, name, func(t *testing.T) {
			c := newCluster(t, 3)
			s := *c.clocks[0].setting.Load()
			s.origin = s.origin.add(-lost)
			c.clocks[0].setting.Store(&s)
			c.run(stepBackWait + time.Second)
			c.wantOffset(0)
		})
	}
}

func TestAResetBringsBackATimeThatRanAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 3)
		c.stop(0, 1, 2)
		c.skew(year, 0, 1, 2)
		c.start(0, 1, 2)
		c.run(time.Hour)
		c.stop(2)
		c.skew(0, 0, 2)
		c.run(time.Minute)
		if _, err := c.clocks[0].Reset(); !errors.Is(err, ErrNoAgreement) {
			t.Fatalf("a reset to clocks that disagree gave %v", err)
		}
		c.skew(0, 1)
		c.run(time.Second)
		if c.wantOffset(year); time.Until(c.clocks[0].SurelyPast()) > 0 {
			t.Error("keys would be swept early")
		}
		if step, err := c.clocks[0].Reset(); err != nil || step != -year {
			t.Fatalf("the reset gave %s, %v", step, err)
		}
		c.run(tick)
		c.stop(0, 1) // the node that missed it must not win when all start again
		c.start(2, 0, 1)
		c.run(time.Second)
		c.wantOffset(0)
	})
}

func TestTheTimeNeverRunsAheadWhileSomeNodeKeepsIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			nodes := rapid.IntRange(1, 5).Draw(t, "nodes")
			c, began := newCluster(t, nodes), time.Now()
			for range 20 {
				switch i := rapid.IntRange(0, nodes-1).Draw(t, "node"); {
				case i == 0 || rapid.Bool().Draw(t, "jump"):
					c.skew(rapid.SampledFrom([]time.Duration{0, 30 * time.Second, time.Hour, year, -year}).Draw(t, "skew"), i)
				case c.clocks[i] == nil:
					c.start(i)
				default:
					c.stop(i)
				}
				c.run(time.Duration(rapid.IntRange(1, 20).Draw(t, "seconds")) * time.Second)
				for i, clock := range c.clocks {
					if clock != nil && time.Until(clock.Now()) > time.Since(began)/slewShare+tick {
						t.Fatalf("after %s, node %d is %s ahead", time.Since(began), i, time.Until(clock.Now()))
					}
				}
			}
		})
	})
}
