package traffic

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// pace calls tick at an interval until ctx ends, and then waits for the jobs. The function that
// tick is given starts a job, or drops it if limit jobs are running already.
func (t *Traffic) pace(ctx context.Context, every time.Duration, limit int, tick func(start func(job func()))) {
	var jobs errgroup.Group
	jobs.SetLimit(limit)
	ticker := time.NewTicker(every * time.Duration(t.slowdown))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			tick(func(job func()) { jobs.TryGo(func() error { job(); return nil }) })
		case <-ctx.Done():
			_ = jobs.Wait()
			return
		}
	}
}
