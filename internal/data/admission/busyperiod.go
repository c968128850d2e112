package admission

import "time"

// A rate that is smoothed over ticks has caught up with a burst after this long.
const youngBusyPeriod = 6 * tickInterval

// busyPeriod is a time in which work has stood without a break.
type busyPeriod struct {
	since time.Duration
	// done counts the calls that have been dealt with in it.
	done int
}

// rate returns the calls that are dealt with in a second. A smoothed rate still has the
// quiet from before a young busy period in it, so such a busy period goes by its own, if that is higher.
func (s busyPeriod) rate(now time.Duration, smoothed float64) float64 {
	age := now - s.since
	if age > youngBusyPeriod {
		return smoothed
	}
	return max(smoothed, float64(s.done)/max(age, queueTime).Seconds())
}
