package partition

import (
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

// ClearsMany reports whether one Clear may name several tenants. Until then, a leader may be of a
// release that would clear only the first.
func (h *Host) ClearsMany() bool { return h.config.Version.Protocol() >= version.CheapSteps }

func (c *changer) proposeClear(ctx context.Context, state *fsm.State, request *peerpb.Clear) (keyspace.Index, error) {
	entry := &peerpb.Clear{Tenant: request.GetTenant(), MoreTenants: request.GetMoreTenants(), Epoch: uint64(state.Epoch)}
	if len(entry.MoreTenants) > 0 && c.config.Version.Protocol() < version.CheapSteps {
		return 0, refuse("node %d has not yet learnt that protocol %d is active", c.config.Node, version.CheapSteps)
	}
	for _, tenant := range append([]string{entry.Tenant}, entry.MoreTenants...) {
		if err := operation.CheckTenant(tenant); err != nil {
			return 0, refusedError(err.Error())
		}
		c.locks.refusePrepares(keyspace.Tenant(tenant))
	}
	return c.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Clear{Clear: entry}})
}

func (a *applier) clear(entry *peerpb.Clear) error {
	cleared, err := a.machine.Clear(entry)
	if err != nil {
		return refusedError(err.Error())
	}
	if len(cleared) == 0 {
		return nil
	}
	a.group.Heartbeats.SendNow() // the followers have space to free too
	a.feedCleared(cleared)
	a.commit(false)
	a.sizes.Cleared() // after the commit, so that a count that has seen this lacks the keys
	for _, r := range cleared {
		a.reclaimer.add(r)
	}
	return nil
}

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
