package wait

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Turn is a lock that one holder can take whole, or that a bounded number can share. Those who wait are
// served in order.
type Turn struct {
	semaphore *semaphore.Weighted
	shares    int64
}

// NewTurn returns a turn that so many can share.
func NewTurn(shares int64) Turn { return Turn{semaphore.NewWeighted(shares), shares} }

// Take waits for the whole turn. It reports false if the context ends first.
func (t Turn) Take(ctx context.Context) bool { return t.semaphore.Acquire(ctx, t.shares) == nil }

// TryTake takes the whole turn if nobody has any of it.
func (t Turn) TryTake() bool { return t.semaphore.TryAcquire(t.shares) }

// Give gives the whole turn back.
func (t Turn) Give() { t.semaphore.Release(t.shares) }

// TakeShare waits for one share. It reports false if the context ends first.
func (t Turn) TakeShare(ctx context.Context) bool { return t.semaphore.Acquire(ctx, 1) == nil }

// GiveShare gives one share back.
func (t Turn) GiveShare() { t.semaphore.Release(1) }
