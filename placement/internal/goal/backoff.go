package goal

import "time"

// maxBackoff ends the doubling of the wait between attempts.
const maxBackoff = 10 * time.Minute

// backoff spaces out the attempts at a remedy that does not last.
type backoff struct {
	triedAt time.Time
	wait    time.Duration
}

// try records an attempt. The wait after it is firstWait, or twice the last wait if that is longer.
func (b *backoff) try(now time.Time, firstWait time.Duration) {
	b.triedAt, b.wait = now, min(max(2*b.wait, firstWait), maxBackoff)
}

// left returns the time until the next attempt, which is not positive if that is due.
func (b backoff) left(now time.Time) time.Duration { return b.triedAt.Add(b.wait).Sub(now) }
