package clock

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// skewed returns a clock whose own wall clock is off by whatever skew then holds.
func skewed(skew *time.Duration) *Clock {
	return New(func() time.Time { return time.Now().Add(*skew) })
}

func wantOffset(t *testing.T, c *Clock, want time.Duration) {
	t.Helper()
	if got := time.Until(c.Now()); got != want {
		t.Errorf("the clock is off by %s, want %s", got, want)
	}
}

func TestClockGoesByTheMedian(t *testing.T) {
	const h = time.Hour
	for name, c := range map[string]struct {
		own   time.Duration
		peers []time.Duration
		want  time.Duration
	}{
		"alone":                  {h, nil, h},
		"own clock is ahead":     {h, []time.Duration{0, 0}, 0},
		"own clock is behind":    {-h, []time.Duration{0, 0}, 0},
		"one peer is ahead":      {0, []time.Duration{h, 0}, 0},
		"ahead of its only peer": {h, []time.Duration{0}, 0},
		"behind its only peer":   {0, []time.Duration{h}, 0},
		"two of four are ahead":  {0, []time.Duration{0, h, h}, 0},
		"all differ":             {5 * h, []time.Duration{h, 4 * h, 2 * h, 3 * h}, 3 * h},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				clock := skewed(&c.own)
				for i, skew := range c.peers {
					clock.Observe(keyspace.NodeID(i+2), time.Now().Add(skew))
				}
				time.Sleep(time.Minute)
				wantOffset(t, clock, c.want)
			})
		})
	}
}

func TestJumpOfOwnClockCountsOnlyOncePeersAreLongSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var skew time.Duration
		c := skewed(&skew)
		c.Observe(2, time.Now())
		c.Observe(3, time.Now())
		skew = time.Hour
		time.Sleep(readingLife)
		c.Settle()
		wantOffset(t, c, 0)
		time.Sleep(time.Second)
		c.Settle()
		wantOffset(t, c, time.Hour)
	})
}
