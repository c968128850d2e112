package admission

import "time"

const (
	shortestRetry = 20 * time.Millisecond
	usualHorizon  = 1500 * time.Millisecond
)

// retrySchedule tells refused callers when to come back. It gives each a later slot than the one
// before, so that they return no faster than they can be served.
type retrySchedule struct {
	next time.Duration
	// scatter spreads out the callers for whom no slot is left before the horizon.
	scatter uint16
}

// take returns how long a refused call should wait. Its slot has the given length, and is not
// before earliest. Once the slots reach past the horizon, calls are spread around that instead.
func (t *retrySchedule) take(now, earliest, length, horizon time.Duration) time.Duration {
	earliest = max(earliest, now+shortestRetry)
	if t.next = max(t.next, earliest); t.next-earliest > horizon {
		const golden = 40503 // 2^16 / φ
		t.scatter += golden
		return earliest - now + horizon/2 + horizon*time.Duration(t.scatter)>>16
	}
	turn := t.next
	// Returning callers compete with new calls, so only every other slot is given out.
	t.next += min(2*length, horizon)
	return turn - now
}

// timeFor returns how long an amount takes at a rate, or a year if that is longer.
func timeFor(amount, perSecond float64) time.Duration {
	const year = 365 * 24 * time.Hour
	return time.Duration(min(amount/perSecond, year.Seconds()) * float64(time.Second))
}
