package partition

import (
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// bell wakes all who wait for something to change.
type bell struct {
	mu      sync.Mutex
	waiting chan struct{}
}

// next returns a channel that the next ring closes.
func (b *bell) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

func (b *bell) ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}

// signal wakes one receiver. Those raised before it has received count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// lock is a mutex that can be given up on. With more room, it is a semaphore.
type lock chan struct{}

func newLock() lock { return make(lock, 1) }

func (l lock) acquire(ctx context.Context) bool {
	select {
	case l <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (l lock) try() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

func (l lock) release() { <-l }

// poll checks a condition that rings no bell, until it holds or the context ends.
func poll(ctx context.Context, condition func() bool) bool {
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if !syncx.Sleep(ctx, pause) {
			return false
		}
	}
	return true
}
