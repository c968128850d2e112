package partition

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/partition/internal/lockqueue"
)

// This file tells operators what transactions hold, and what waits for them.

const reportedWaits, reportedIntents = 20, 16

// waitCounts counts the writes that wait for intents, at all of a node's leaders.
type waitCounts struct {
	waiting atomic.Int64

	mu    sync.Mutex
	total time.Duration
	byKey lockqueue.Waits
}

func (c *waitCounts) began() { c.waiting.Add(1) }

func (c *waitCounts) ended(now time.Duration, w *lockqueue.Waiter[request]) {
	c.waiting.Add(-1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.total += w.Waited; w.BlockedAt != "" {
		c.byKey.Add(now, w.BlockedAt, w.Waited)
	}
}

// TxnStatus is what transactions hold and hold up at the partitions that a node leads.
type TxnStatus struct {
	// Decisions includes markers.
	Intents, Decisions, WaitingWrites int
	// Waited adds up the waits that have ended since the host was opened.
	Waited time.Duration
}

// TxnStatus returns the present figures.
func (h *Host) TxnStatus() TxnStatus {
	h.waits.mu.Lock()
	status := TxnStatus{WaitingWrites: h.WaitingWrites(), Waited: h.waits.total}
	h.waits.mu.Unlock()
	for _, r := range h.registry.all() {
		if r.Leading() {
			status.Intents += r.txns.Intents.Len()
			status.Decisions += r.txns.Decisions.Len()
		}
	}
	return status
}

// WaitingWrites counts the writes that wait at this node for an intent to end.
func (h *Host) WaitingWrites() int { return int(h.waits.waiting.Load()) }

// Waits returns the keys that writes have waited for longest at this node lately.
func (h *Host) Waits() []*peerpb.KeyWait {
	h.waits.mu.Lock()
	defer h.waits.mu.Unlock()
	return slicex.Map(h.waits.byKey.Longest(h.config.Clock.Uptime(), reportedWaits), func(w lockqueue.KeyWait) *peerpb.KeyWait {
		return &peerpb.KeyWait{Address: []byte(w.Key), Writes: float32(w.WritesPerSecond), Seconds: float32(w.SecondsPerSecond)}
	})
}

// IntentsOn asks a node's replica for its most suspect intents within a range. A node of protocol 1 has none.
func (h *Host) IntentsOn(ctx context.Context, node keyspace.NodeID, id keyspace.PartitionID, within keyspace.Range) (intents []*peerpb.IntentReport, answered bool) {
	response := h.InspectOn(ctx, node, &peerpb.InspectRequest{Partition: uint64(id), IntentsStart: []byte(within.Start), IntentsEnd: []byte(within.End)})
	return response.GetIntents(), response.GetState() != nil
}

// intentsWithin describes the intents in a range that are most likely to be stuck: first those whose
// deciders are astray, and then the oldest. It names one intent of each attempt.
func (c *core) intentsWithin(within keyspace.Range) []*peerpb.IntentReport {
	now := c.config.Clock.Now()
	var astray, others []*peerpb.IntentReport
	named := map[operation.AttemptID]bool{}
	for _, held := range c.txns.HeldWithin(within) {
		attempt := held.Intent.Attempt
		report := &peerpb.IntentReport{Address: []byte(held.Address), Attempt: attempt, Writes: held.Intent.Writes, Age: int64(ageOf(attempt, now))}
		if id := operation.AttemptID(attempt.Id); !operation.MayDecideFor(keyspace.Address(attempt.Decider), held.Address) {
			astray = append(astray, report)
		} else if !named[id] {
			named[id], others = true, append(others, report)
		}
	}
	slices.SortStableFunc(others, func(a, b *peerpb.IntentReport) int { return cmp.Compare(b.Age, a.Age) })
	all := append(astray, others...)
	return all[:min(len(all), reportedIntents)]
}
