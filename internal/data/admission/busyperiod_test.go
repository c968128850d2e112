package admission

import (
	"testing"
	"time"
)

func TestOnlyAYoungBusyPeriodGoesByItsOwnRate(t *testing.T) {
	s := busyPeriod{since: time.Hour, done: 1000}
	for story, c := range map[string]struct {
		age            time.Duration
		smoothed, want float64
	}{
		"just begun, so not made more of":     {time.Millisecond, 10, 4000},
		"young":                               {time.Second, 10, 1000},
		"young, on a node known to be faster": {time.Second, 5000, 5000},
		"old, on a node that has slowed down": {2 * time.Second, 10, 10},
	} {
		if got := s.rate(s.since+c.age, c.smoothed); got != c.want {
			t.Errorf("%s: %v a second; want %v", story, got, c.want)
		}
	}
}
