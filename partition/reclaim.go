package partition

import (
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// The reclaimer waits gatherTime for further ranges, and after a run it rests reclaimRest times as long as the run took.
	gatherTime  = 200 * time.Millisecond
	reclaimRest = 4
	longestRest = 10 * time.Second
	// Past maxWaitingRanges, the last waiting range is widened to take in a new one.
	maxWaitingRanges = 1 << 14
)

// reclaimer frees the space of cleared ranges. Each run flushes and compacts the store, so one run
// serves all ranges that the node's replicas have cleared since the last.
type reclaimer struct {
	due syncx.Signal

	mu      sync.Mutex
	waiting []keyspace.Range
}

func (r *reclaimer) add(cleared keyspace.Range) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.waiting) < maxWaitingRanges {
		r.waiting = append(r.waiting, cleared)
	} else {
		last := &r.waiting[len(r.waiting)-1]
		last.Start, last.End = min(last.Start, cleared.Start), max(last.End, cleared.End)
	}
	r.due.Raise()
}

func (r *reclaimer) run(ctx context.Context, reclaim func(context.Context, ...keyspace.Range)) {
	for {
		select {
		case <-r.due:
		case <-ctx.Done():
			return
		}
		syncx.Sleep(ctx, gatherTime)
		r.mu.Lock()
		ranges := r.waiting
		r.waiting = nil
		r.mu.Unlock()
		if began := time.Now(); len(ranges) > 0 && ctx.Err() == nil {
			reclaim(ctx, ranges...)
			syncx.Sleep(ctx, min(reclaimRest*time.Since(began), longestRest))
		}
	}
}
