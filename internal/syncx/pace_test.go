package syncx

import (
	"testing"
	"time"
)

func TestOnlyUnevenRoundsRest(t *testing.T) {
	for name, c := range map[string]struct {
		rounds []time.Duration
		rests  bool
	}{
		"steadily quick":    {[]time.Duration{100 * time.Microsecond, 400 * time.Microsecond}, false},
		"steadily slow":     {[]time.Duration{8 * time.Millisecond}, false},
		"quick and stalled": {[]time.Duration{100 * time.Microsecond, 100 * time.Microsecond, 9 * time.Millisecond}, true},
	} {
		var p Pacer
		var rested time.Duration
		for i := range 100 {
			rested += p.Rest(c.rounds[i%len(c.rounds)])
		}
		if (rested > 0) != c.rests {
			t.Errorf("%s: rested %s", name, rested)
		}
	}
}

func TestAnOutageIsSoonForgotten(t *testing.T) {
	var p Pacer
	p.Rest(time.Minute)
	var rested time.Duration
	for range 1000 {
		rested += p.Rest(0)
	}
	if rested > longestRound {
		t.Errorf("one outage cost %s of rest", rested)
	}
}
