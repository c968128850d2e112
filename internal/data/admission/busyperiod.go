package admission

import "time"

// A rate that is smoothed over ticks has caught up with a burst after this long.
const youngBusyPeriod = 6 * tickInterval

// busyPeriod is a stretch of time in which there has always been work waiting.
type busyPeriod struct {
	since time.Duration
	// done counts the calls that have been dealt with in it.
	done int
}

// rate returns how many calls the node deals with in a second. Early in a busy period, the smoothed
// rate still reflects the quiet before it, so the period's own rate is used if that is higher.
func (s busyPeriod) rate(now time.Duration, smoothed float64) float64 {
	age := now - s.since
	if age > youngBusyPeriod {
		return smoothed
	}
	return max(smoothed, float64(s.done)/max(age, queueTime).Seconds())
}
