package ingress

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// account is what one connection holds of one budget. It is safe for concurrent use.
type account struct {
	budget *budget
	// hangUp closes the connection.
	hangUp func()
	// turn lets one of the connection's calls at a time wait for room, so that a connection with
	// many waiting calls has no better chance than any other.
	turn chan struct{}

	mu   sync.Mutex
	held [resources]int64
	// closed is set, under mu, once all that was held has been given back for good.
	closed atomic.Bool
	// owed counts the bytes that only the caller can free, by sending or reading them. settled
	// counts all that the caller has freed so far.
	owed, settled int64
	// The caller has stalled unless settled reaches dueSettled by dueAt.
	dueSettled int64
	dueAt      time.Time
}

func newAccount(b *budget, hangUp func()) *account {
	a := &account{budget: b, hangUp: hangUp, turn: make(chan struct{}, 1)}
	b.accounts.Store(a, nil)
	return a
}

// take reports whether there was room for an amount, which must then be given back.
func (a *account) take(r resource, amount int64) bool {
	m := &a.budget.meters[r]
	limit := m.limitFor(amount)
	a.mu.Lock()
	taken, full := false, false
	// Whatever is within the limit on messages has to fit when nothing else is held.
	if !a.closed.Load() && (a.held[r] == 0 || a.held[r]+amount <= connectionShare(limit)) {
		if used := m.used.Add(amount); used <= limit || used == amount {
			a.held[r], taken = a.held[r]+amount, true
		} else {
			m.used.Add(-amount)
			full = true
		}
	}
	a.mu.Unlock()
	if full {
		a.budget.sweep(time.Now())
	}
	return taken
}

// force takes an amount that cannot be refused, such as the reply to a write.
func (a *account) force(r resource, amount int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed.Load() {
		a.held[r] += amount
		a.budget.meters[r].used.Add(amount)
	}
}

func (a *account) give(r resource, amount int64) {
	if amount == 0 {
		return
	}
	if a.force(r, -amount); r == replyBytes {
		a.budget.wake()
	}
}

// awaitReplyRoom is take for a reply, but waits long enough for stalled connections to be closed.
func (a *account) awaitReplyRoom(ctx context.Context, bytes int64) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*stallTimeout)
	defer cancel()
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return false
	}
	for {
		freed := a.budget.nextFreed()
		if a.take(replyBytes, bytes) {
			return true
		}
		select {
		case <-freed:
		case <-time.After(sweepInterval):
		case <-ctx.Done():
			return false
		}
	}
}

// overdrawn reports whether so many replies were forced on the connection, and are still unread,
// that it should get no more work done.
func (a *account) overdrawn() bool {
	m := &a.budget.meters[replyBytes]
	limit := m.limit + m.reserve
	if a.budget.keepsSlow || m.used.Load() <= limit {
		return false
	}
	a.budget.sweep(time.Now())
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.held[replyBytes] > limit || a.held[replyBytes] > smallBytes && m.used.Load() > 2*m.limit
}

// owe notes bytes that the node now waits for the caller to send or to read.
func (a *account) owe(bytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.owed += bytes
}

func (a *account) settle(bytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.owed, a.settled = a.owed-bytes, a.settled+bytes
}

// stalled reports whether the caller has failed to settle as much as it owed stallTimeout ago.
// If it has settled that, its time starts again with what it owes now.
func (a *account) stalled(now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.settled >= a.dueSettled {
		a.dueSettled, a.dueAt = a.settled+a.owed, now.Add(stallTimeout)
	}
	return !now.Before(a.dueAt)
}

// close gives back all that is held, since gRPC drops the buffers of a closed connection
// without freeing them.
func (a *account) close() {
	a.mu.Lock()
	for r := range a.held {
		a.budget.meters[r].used.Add(-a.held[r])
		a.held[r] = 0
	}
	a.closed.Store(true)
	a.mu.Unlock()
	a.budget.accounts.Delete(a)
	a.budget.wake()
}
