package placement

import "time"

// longestWait ends the doubling of the wait between attempts.
const longestWait = 10 * time.Minute

// attempts spaces out the tries at a remedy that does not take.
type attempts struct {
	triedAt time.Time
	wait    time.Duration
}

func (a *attempts) try(now time.Time, first time.Duration) {
	a.triedAt, a.wait = now, min(max(2*a.wait, first), longestWait)
}

func (a attempts) left(now time.Time) time.Duration { return a.triedAt.Add(a.wait).Sub(now) }
