// Package wait has the means by which a partition's goroutines wait for each other. Unlike those of
// package sync, each wait can be given up when a context ends.
package wait

import (
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// Broadcast wakes everyone who waits for something to change. The zero value is ready for use.
type Broadcast struct {
	mu      sync.Mutex
	waiting chan struct{}
}

// Next returns a channel that the next Notify closes.
func (b *Broadcast) Next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

// Notify wakes those who are waiting now.
func (b *Broadcast) Notify() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}

// Signal wakes one receiver. Signals that are raised before it has received count as one.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Semaphore has as many slots as the channel has capacity.
type Semaphore chan struct{}

// NewMutex returns a semaphore with one slot.
func NewMutex() Semaphore { return make(Semaphore, 1) }

// Acquire takes a slot. It reports false if the context ends first.
func (l Semaphore) Acquire(ctx context.Context) bool {
	select {
	case l <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// TryAcquire takes a slot if one is free.
func (l Semaphore) TryAcquire() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

// Release gives a slot back.
func (l Semaphore) Release() { <-l }

// Poll checks a condition again and again, and reports whether it held before the context ended.
func Poll(ctx context.Context, condition func() bool) bool {
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if !syncx.Sleep(ctx, pause) {
			return false
		}
	}
	return true
}
