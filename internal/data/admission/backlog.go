package admission

import (
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// The queue is full when it has not been empty for queueTime, holds more than it drains in that
	// time, and holds more than leastQueued. So the node refuses neither a short burst, nor a few
	// hundred callers that each wait for their answer.
	queueTime   = 250 * time.Millisecond
	leastQueued = 640
)

// backlog is the operations that wait for room in the window.
type backlog struct {
	queue
	// busyPeriod began when the queue was last empty.
	busyPeriod
	// drained counts the operations taken since the last tick, and drainRate is smoothed.
	drained   int
	drainRate float64
	// anyWaited is set if the window has kept an operation waiting since the last tick.
	anyWaited bool
	retries   retrySchedule
	refused   crowds
}

// fullness is the queue's length as a fraction of a full queue's.
func (b *backlog) fullness(now time.Duration) float64 {
	if b.count == 0 || now-b.since < queueTime {
		return 0
	}
	return float64(b.count) / max(leastQueued, b.rate(now, b.drainRate)*queueTime.Seconds())
}

func (b *backlog) add(now time.Duration, w *waiter) {
	if b.count == 0 {
		b.busyPeriod = busyPeriod{since: now}
	}
	b.push(w)
}

func (b *backlog) next() *waiter {
	w := b.pop()
	b.drained, b.done = b.drained+1, b.done+1
	if !w.Batched { // those were counted with their batch
		b.refused.admit(w.Request, w.calls())
	}
	return w
}

func (b *backlog) refuse(now time.Duration, scope Scope, calls int) *pb.Result {
	rate := b.rate(now, b.drainRate)
	state := crowding{wait: min(timeFor(float64(b.count), max(rate, 1)), now-b.since)}
	if tenant := b.root.children[string(scope.Tenant)]; tenant != nil {
		state.share = float64(tenant.waiting) / float64(b.root.waiting)
	}
	return b.refused.refuse(now, scope, calls, state, b.retries.take(now, now+queueTime, timeFor(float64(calls), max(rate, leastQueued)), usualHorizon))
}

// tick updates the rates. It reports whether the window has kept an operation waiting since the last
// tick.
func (b *backlog) tick(now, elapsed time.Duration) bool {
	waited, rate := b.anyWaited, float64(b.drained)/elapsed.Seconds()
	b.drainRate, b.drained, b.anyWaited = max(rate, (b.drainRate+rate)/2), 0, b.count > 0
	b.refused.tick(now, elapsed)
	return waited
}
