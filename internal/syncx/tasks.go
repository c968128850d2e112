package syncx

import (
	"context"
	"sync"
	"time"
)

// Tasks runs goroutines that share one context, and ends them together.
type Tasks struct {
	ctx     context.Context
	cancel  context.CancelFunc
	spawnMu sync.RWMutex // orders Spawn before or after the end of ctx
	workers sync.WaitGroup
}

// NewTasks returns a set that takes work until it is closed.
func NewTasks() *Tasks {
	ctx, cancel := context.WithCancel(context.Background())
	return &Tasks{ctx: ctx, cancel: cancel}
}

// Context returns a context that ends when Close is called.
func (t *Tasks) Context() context.Context { return t.ctx }

// Spawn runs work that Close waits for. Once Close has been called, it only reports false.
func (t *Tasks) Spawn(work func()) bool {
	t.spawnMu.RLock()
	defer t.spawnMu.RUnlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.workers.Go(work)
	return true
}

// Every runs work on each beat of an interval until Close. It skips the beats that pass during a run.
func (t *Tasks) Every(interval time.Duration, work func()) {
	t.Spawn(func() {
		for AwaitBeat(t.ctx, interval) {
			work()
		}
	})
}

// Close ends the context and waits for all work.
func (t *Tasks) Close() {
	t.spawnMu.Lock()
	t.cancel()
	t.spawnMu.Unlock()
	t.workers.Wait()
}
