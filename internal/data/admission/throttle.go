package admission

import (
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A throttle lets its operations go this often, so that they go in batches.
	releaseInterval = 25 * time.Millisecond
	// It holds what it can let go in this time, but at least so many, and refuses the rest.
	holdTime, leastHeld = 250 * time.Millisecond, 16
	// At first it refuses little, since it may turn out to hurt the bystanders too.
	trialTime = 2 * time.Second
)

// throttle carries out a verdict. Holding an operation costs less than refusing it, and
// slows down even a caller that would retry at once. Admitter.mu guards all but the scope.
type throttle struct {
	scope   Scope
	verdict *verdict
	refuser refuser

	held     queue
	tokens   float64
	filledAt time.Duration
	retries  retrySchedule

	traffic traffic
	// These are since the last tick.
	released work
	heldBack bool
}

func newThrottle(now time.Duration, v *verdict) *throttle {
	return &throttle{scope: v.scope, verdict: v, filledAt: now, refuser: overloadRefuser(v.scope)}
}

func (a *Admitter) throttleOf(r Request) *throttle {
	for _, t := range *a.throttles.Load() {
		if t.scope.holds(r) {
			return t
		}
	}
	return nil
}

// full reports whether the throttle has as much waiting as it should hold.
func (t *throttle) full(now time.Duration) bool {
	least := leastHeld
	if now-t.verdict.since < trialTime {
		least = leastQueued
	}
	return t.held.count >= least && float64(t.held.root.waiting) > t.verdict.rate*holdTime.Seconds()
}

func (t *throttle) refuse(now time.Duration, calls int, w work) *pb.Result {
	t.traffic.refused, t.heldBack = t.traffic.refused+float64(calls), true
	return t.refuser.refuse(t.retries.take(now, now+holdTime, timeFor(float64(w), t.verdict.rate), usualHorizon))
}

// release passes on what the rate allows by now.
func (t *throttle) release(now time.Duration, to func(*waiter)) {
	for t.fill(now); t.held.count > 0 && t.tokens > 0; {
		w := t.held.pop()
		t.spend(w)
		to(w)
	}
	t.heldBack = t.heldBack || t.held.count > 0
}

// hold keeps an operation, unless it is within the rate and need wait for no other.
func (t *throttle) hold(now time.Duration, w *waiter) bool {
	if t.held.count == 0 {
		if t.fill(now); t.tokens > 0 {
			t.spend(w)
			return false
		}
	}
	t.held.push(w)
	t.heldBack = true
	return true
}

func (t *throttle) fill(now time.Duration) {
	rate := t.verdict.rate
	t.tokens, t.filledAt = min(t.tokens+rate*max(0, now-t.filledAt).Seconds(), rate*4*releaseInterval.Seconds()), now
}

func (t *throttle) spend(w *waiter) {
	t.tokens, t.released = t.tokens-float64(w.pass.work), t.released+w.pass.work
	t.traffic.admitted += float64(w.calls())
}

func (t *throttle) tick(elapsed time.Duration) throttleUsage {
	used := throttleUsage{rate: float64(t.released) / elapsed.Seconds(), heldBack: t.heldBack}
	t.released, t.heldBack = 0, false
	t.traffic.tick(elapsed)
	return used
}
