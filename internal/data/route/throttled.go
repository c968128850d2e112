package route

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A call that is told to wait longer than this fails instead.
	longestWait = 5 * time.Second

	// The budget holds budgetRetries retries. It gains one for each call that is answered, and
	// a few each second, so retries at most double what a cluster manages to serve.
	budgetRetries   = 1000
	budgetPerSecond = 10

	// A gate stays shut for gateTime at most, and a router has at most maxGates.
	gateTime = 100 * time.Millisecond
	maxGates = 64
)

// sitOut waits as long as a refusal asks, and reports whether to try again. A write in doubt is
// always tried again. Any other operation is retried only by a client, and only if it was throttled.
func (r *retrier) sitOut(ctx context.Context, op *peerpb.Op, refusal *pb.Result, inDoubt bool, left time.Duration) bool {
	asked := operation.RetryAfter(refusal)
	wait := asked + rand.N(asked/4+1)
	if r.inClient && refusal.Code == pb.Code_CODE_THROTTLED {
		r.gates.shut(op, refusal)
	} else if !inDoubt {
		return false
	}
	if wait >= left || !inDoubt && (asked > longestWait || !r.budget.spend(r.life.uptime())) {
		return false
	}
	return syncx.Sleep(ctx, wait) && r.gates.await(ctx, op) == nil && r.life.ctx.Err() == nil
}

// budget bounds the retries of throttled calls and of overdue attempts. The zero value is full.
type budget struct {
	spent atomic.Int64

	mu       sync.Mutex
	refilled time.Duration // an uptime
}

func (b *budget) earn() {
	if b.spent.Load() > 0 {
		b.spent.Add(-1)
	}
}

func (b *budget) spend(now time.Duration) bool {
	const interval = time.Second / budgetPerSecond
	b.mu.Lock()
	defer b.mu.Unlock()
	due := int64((now - b.refilled) / interval)
	b.refilled += time.Duration(due) * interval
	if b.spent.Add(-min(due, b.spent.Load())) >= budgetRetries {
		return false
	}
	b.spent.Add(1)
	return true
}

// gates hold back, for a moment, the calls that would be refused as one just was. They
// then leave together, and a node refuses one large request for far less than many small ones.
type gates struct {
	all syncx.ReadMostly[keySet, *gate]
}

// keySet is a tenant's keys that begin with prefix or, with wholeKey, that are just it.
type keySet struct {
	tenant, prefix string
	wholeKey       bool
}

type gate struct {
	refusal *pb.Result
	opened  chan struct{}
}

func (g *gates) find(op *peerpb.Op) *gate {
	for keys, one := range g.all.Load() {
		n := len(keys.prefix)
		if keys.tenant == op.Tenant && len(op.Key) >= n && string(op.Key[:n]) == keys.prefix && (!keys.wholeKey || len(op.Key) == n) {
			return one
		}
	}
	return nil
}

// await returns nil once an operation may be sent, or why it was held if the context ends first.
func (g *gates) await(ctx context.Context, op *peerpb.Op) *pb.Result {
	shut := g.find(op)
	if shut == nil {
		return nil
	}
	select {
	case <-shut.opened:
		return nil
	case <-ctx.Done():
		return shut.refusal
	}
}

func (g *gates) shut(op *peerpb.Op, refusal *pb.Result) {
	throttled := refusal.Hint.GetThrottled()
	if throttled == nil || throttled.Cause == pb.Throttled_CAUSE_STORAGE_LIMIT { // reads and deletes go on
		return
	}
	if g.find(op) != nil {
		return
	}
	keys := keySet{strings.Clone(op.Tenant), string(throttled.Prefix), throttled.WholeKey}
	g.all.Change(func(all map[keySet]*gate) {
		if all[keys] == nil && len(all) < maxGates {
			shut := &gate{refusal: refusal, opened: make(chan struct{})}
			all[keys] = shut
			time.AfterFunc(min(operation.RetryAfter(refusal), gateTime), func() {
				g.all.Change(func(all map[keySet]*gate) { delete(all, keys) })
				close(shut.opened)
			})
		}
	})
}
