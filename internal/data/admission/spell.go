package admission

import "time"

// A rate that is smoothed over ticks has caught up with a burst after this long.
const youngSpell = 6 * tickInterval

// spell is a time in which work has stood without a break.
type spell struct {
	since time.Duration
	// done counts the calls that have been dealt with in it.
	done int
}

// rate returns the calls that are dealt with in a second. A smoothed rate still has the
// quiet from before a young spell in it, so such a spell goes by its own, if that is higher.
func (s spell) rate(now time.Duration, smoothed float64) float64 {
	age := now - s.since
	if age > youngSpell {
		return smoothed
	}
	return max(smoothed, float64(s.done)/max(age, queueTime).Seconds())
}
