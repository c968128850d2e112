package syncx

import (
	"context"
	"sync"
)

// Workers starts count goroutines, numbered from 0. It returns the function that cancels their
// context and waits for them, which may be called more than once.
func Workers(ctx context.Context, count int, work func(ctx context.Context, number int)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for number := range count {
		running.Go(func() { work(ctx, number) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// Background is Workers for a single goroutine.
func Background(ctx context.Context, loop func(context.Context)) (stop func()) {
	return Workers(ctx, 1, func(ctx context.Context, _ int) { loop(ctx) })
}
