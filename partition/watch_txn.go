package partition

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

// A watch shows a transaction's write only once its intent has been resolved, and the transaction is
// acknowledged before that. So a page is complete only if each intent that was there at its read index has
// gone, or was undecided later on.

const (
	// Most intents are resolved within resolveWait, which saves asking their deciders.
	resolveWait   = 20 * time.Millisecond
	settleTimeout = 500 * time.Millisecond
)

// settle notes the addresses for which the page may be incomplete. The replica must just have caught up.
// It reports false if the replica can no longer do so.
func (c *changesCall) settle(ctx context.Context) bool {
	held := slices.DeleteFunc(c.txns.HeldWithin(c.within), func(h fsm.HeldKey) bool {
		return !h.Intent.Writes || !c.filter.Passes([]byte(h.Address))
	})
	if held = c.awaitResolved(ctx, held); len(held) == 0 {
		return true
	}
	undecided := c.findUndecided(ctx, held)
	// A decider also has no decision once it has dropped it. But the intents were resolved before that, and
	// so before this read index.
	if !c.catchUp(ctx, c.within.Start) {
		return false
	}
	held = slices.DeleteFunc(held, func(h fsm.HeldKey) bool { return undecided[operation.AttemptID(h.Intent.Attempt.Id)] })
	for _, h := range c.awaitResolved(ctx, held) {
		c.response.Unsettled = append(c.response.Unsettled, []byte(h.Address))
	}
	return true
}

// awaitResolved returns those of some intents that are still there after resolveWait.
func (c *changesCall) awaitResolved(ctx context.Context, held []fsm.HeldKey) []fsm.HeldKey {
	if len(held) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, resolveWait)
	defer cancel()
	c.group.Await(ctx, func() bool {
		held = slices.DeleteFunc(held, func(h fsm.HeldKey) bool {
			return c.txns.Intents.At(h.Address).GetAttempt().GetId() != h.Intent.Attempt.Id
		})
		return len(held) == 0
	})
	return held
}

// findUndecided asks the deciders of some intents. It has those of committed attempts resolved, since their
// coordinators may have died.
func (c *changesCall) findUndecided(ctx context.Context, held []fsm.HeldKey) map[operation.AttemptID]bool {
	attempts, intents := map[operation.AttemptID]*peerpb.Attempt{}, map[operation.AttemptID][]keyspace.Address{}
	for _, h := range held {
		id := operation.AttemptID(h.Intent.Attempt.Id)
		attempts[id], intents[id] = h.Intent.Attempt, append(intents[id], h.Address)
	}
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	deciders, undecided := *c.deciders.Load(), map[operation.AttemptID]bool{}
	var mu sync.Mutex
	var lookups errgroup.Group
	lookups.SetLimit(lookupsAtOnce)
	for id, attempt := range attempts {
		lookups.Go(func() error {
			committed, err := deciders.Committed(ctx, attempt)
			if err == nil && committed {
				deciders.Abort(attempt, intents[id], false)
			}
			mu.Lock()
			defer mu.Unlock()
			undecided[id] = err == nil && !committed
			return nil
		})
	}
	_ = lookups.Wait() // an attempt whose decider does not answer may have committed
	return undecided
}
