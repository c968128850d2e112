package admission

import "time"

const (
	shortestRetry = 20 * time.Millisecond
	usualHorizon  = 1500 * time.Millisecond
)

// turns tells those who are refused when to come back: each later than the one before, so
// that they return no faster than they can be served.
type turns struct {
	next time.Duration
	// scatter spreads those for whom no turn is left before the horizon.
	scatter uint16
}

// take returns how long to wait for a turn of some length, which is not before earliest.
func (t *turns) take(now, earliest, length time.Duration) time.Duration {
	return t.takeWithin(usualHorizon, now, earliest, length)
}

// takeWithin gives out turns up to a horizon. Those who come too late for one are spread
// around that.
func (t *turns) takeWithin(horizon, now, earliest, length time.Duration) time.Duration {
	earliest = max(earliest, now+shortestRetry)
	if t.next = max(t.next, earliest); t.next-earliest > horizon {
		const golden = 40503 // 2^16 / φ
		t.scatter += golden
		return earliest - now + horizon/2 + horizon*time.Duration(t.scatter)>>16
	}
	turn := t.next
	// The returning compete with new calls, so only every other turn is given out.
	t.next += min(2*length, horizon)
	return turn - now
}

// timeFor returns how long an amount takes at a rate, or a year if that is longer.
func timeFor(amount, perSecond float64) time.Duration {
	const year = 365 * 24 * time.Hour
	return time.Duration(min(amount/perSecond, year.Seconds()) * float64(time.Second))
}
