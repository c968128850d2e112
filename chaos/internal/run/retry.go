package run

import (
	"cmp"
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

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
