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

// Poll checks a condition again and again, and reports whether it held before the context ended.
func Poll(ctx context.Context, condition func() bool) bool {
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if !syncx.Sleep(ctx, pause) {
			return false
		}
	}
	return true
}
