package run

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// background starts a loop, and returns the function that stops it and waits for it.
func background(ctx context.Context, loop func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { loop(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// retry calls try until it succeeds or ctx ends. It then returns the last error, but prefers
// one from before ctx ended, which says more.
func retry(ctx context.Context, try func() error) error {
	var last error
	for ; ctx.Err() == nil; syncx.Sleep(ctx, 100*time.Millisecond) {
		if err := try(); err == nil {
			return nil
		} else if last == nil || ctx.Err() == nil {
			last = err
		}
	}
	return cmp.Or(last, ctx.Err())
}
