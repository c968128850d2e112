package route

import (
	"context"
	"sync/atomic"
)

type retriesKey struct{}

// WithRetryCount returns a context under which each attempt that repeats an earlier one adds to a count.
func WithRetryCount(ctx context.Context, retries *atomic.Int32) context.Context {
	return context.WithValue(ctx, retriesKey{}, retries)
}

func countRetry(ctx context.Context) {
	if retries, counted := ctx.Value(retriesKey{}).(*atomic.Int32); counted {
		retries.Add(1)
	}
}
