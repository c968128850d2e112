package admission

import (
	"maps"
	"time"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// The queue is full when it has stood for queueTime, holds more than it drains in that
	// time, and has more than leastQueued. So a burst is not refused, and nor are a few
	// hundred callers that each wait for their answer.
	queueTime   = 250 * time.Millisecond
	leastQueued = 640
	maxCrowds   = 16
)

// backlog is the operations that wait for room in the window.
type backlog struct {
	queue
	// since is when the queue was last empty.
	since time.Duration
	// drained counts the operations taken since the last tick, and drainRate is smoothed.
	drained   int
	drainRate float64
	turns     turns
	refused   map[Scope]*crowd
}

// crowd is a scope that has had operations refused for filling the queue.
type crowd struct {
	refuser   refuser
	traffic   traffic
	refusedAt time.Duration
	// As it began: its tenant's part of the queue, and how long the queue was.
	share float64
	wait  time.Duration
}

// fullness is 1 for a full queue.
func (b *backlog) fullness(now time.Duration) float64 {
	if b.count == 0 || now-b.since < queueTime {
		return 0
	}
	return float64(b.count) / max(leastQueued, b.drainRate*queueTime.Seconds())
}

func (b *backlog) add(now time.Duration, w *waiter) {
	if b.count == 0 {
		b.since = now
	}
	b.push(w)
}

func (b *backlog) next() *waiter {
	w := b.pop()
	b.drained++
	for scope, c := range b.refused {
		if scope.holds(w.Request) {
			c.traffic.admitted += float64(w.calls())
		}
	}
	return w
}

func (b *backlog) refuse(now time.Duration, scope Scope, calls int) *pb.Result {
	rate := max(b.drainRate, leastQueued)
	c := b.refused[scope]
	if c == nil {
		scope = scope.detached()
		c = &crowd{refuser: overloadRefuser(scope), wait: min(timeFor(float64(b.count), max(b.drainRate, 1)), now-b.since)}
		if tenant := b.root.children[string(scope.Tenant)]; tenant != nil {
			c.share = float64(tenant.waiting) / float64(b.root.waiting)
		}
		if b.refused == nil {
			b.refused = map[Scope]*crowd{}
		}
		if len(b.refused) < maxCrowds {
			b.refused[scope] = c
		}
	}
	c.traffic.refused, c.refusedAt = c.traffic.refused+float64(calls), now
	return c.refuser.refuse(b.turns.take(now, now+queueTime, timeFor(float64(calls), rate)))
}

// tick reports whether anything has waited since the last.
func (b *backlog) tick(now, elapsed time.Duration) bool {
	anyWaited, rate := b.drained > 0 || b.count > 0, float64(b.drained)/elapsed.Seconds()
	b.drainRate, b.drained = max(rate, (b.drainRate+rate)/2), 0
	maps.DeleteFunc(b.refused, func(_ Scope, c *crowd) bool {
		c.traffic.tick(elapsed)
		return now-c.refusedAt > releaseAfter
	})
	return anyWaited
}
