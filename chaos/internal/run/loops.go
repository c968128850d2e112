package run

import (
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

// persist tries until it succeeds or ctx ends. Then it returns the last error that
// was not caused by that end.
func persist(ctx context.Context, try func() error) error {
	last := ctx.Err()
	for ; ctx.Err() == nil; syncx.Sleep(ctx, 100*time.Millisecond) {
		if err := try(); err == nil {
			return nil
		} else if last == nil || ctx.Err() == nil {
			last = err
		}
	}
	if last == nil {
		return ctx.Err()
	}
	return last
}
