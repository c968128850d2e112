package partition

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/internal/lockqueue"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A write is refused once it has waited for longestWait, or at its deadline. Its sender retries it, and it keeps its age.
	longestWait = 2 * time.Second
	// While writes wait, they are looked at on every change of intents, and every lockTick.
	lockTick = 5 * time.Millisecond
	// After a Clear is asked for, the tenant's prepares are refused for clearingTime.
	clearingTime = time.Second
)

var (
	waitedTooLong  = operation.Refusal(pb.Code_CODE_BUSY, "a key is held by a transaction that has not ended")
	tooManyWaiting = operation.Refusal(pb.Code_CODE_BUSY, "too many writes are waiting for transactions")
	beingCleared   = operation.Refusal(pb.Code_CODE_START_OVER, "the tenant is being deleted")
)

// locks keeps a leader's writes that wait for intents to end, and submits each again when its turn has
// come. It decides only who waits: apply refuses a write that meets an intent in any case.
type locks struct {
	*core
	writes *queue
	// changed is raised when intents or waiting writes have changed.
	changed syncx.Signal
	// running is set while the goroutine of run is needed. It is written under mu.
	running atomic.Bool
	// clearing has the uptime until which each tenant's prepares are refused.
	clearing syncx.ReadMostly[keyspace.Tenant, time.Duration]

	mu      sync.Mutex
	waiting lockqueue.Queue[request]
	bytes   int64
}

// withoutBlocked takes over the writes that have to wait, and returns the rest.
func (l *locks) withoutBlocked(requests []request) []request {
	if !l.txns.Intents.Any() && !l.running.Load() && len(l.clearing.Load()) == 0 {
		return requests
	}
	now := l.config.Clock.Uptime()
	return slices.DeleteFunc(requests, func(q request) bool {
		switch {
		case prepares(q.op) && now < l.clearing.Load()[keyspace.Tenant(q.op.Tenant)]:
			q.done(beingCleared)
		case !q.waited && l.blocked(q):
			l.wait(q)
		default:
			return false
		}
		return true
	})
}

func prepares(op *peerpb.Op) bool { return op.Step.GetKind() == peerpb.TxnStep_KIND_PREPARE }

// neededKeys returns the keys that must have no intent for a write to apply.
func neededKeys(q request) []keyspace.Address {
	if q.op.Step == nil || q.op.Step.Kind == peerpb.TxnStep_KIND_RECALL {
		return []keyspace.Address{q.at.Address}
	}
	keys := make([]keyspace.Address, len(q.op.Calls))
	for i, call := range q.op.Calls {
		keys[i] = operation.CallAddress(q.op, call)
	}
	return keys
}

func (l *locks) holderOf(key keyspace.Address) *peerpb.Attempt {
	return l.txns.Intents.At(key).GetAttempt()
}

func (l *locks) blocked(q request) bool {
	if q.op.Step == nil {
		return l.holderOf(q.at.Address) != nil
	}
	keys := neededKeys(q)
	for _, key := range keys {
		if holder := l.holderOf(key); holder != nil {
			return holder.Id != q.op.Step.Attempt.GetId() // a prepare that comes again does not wait for itself
		}
	}
	if !prepares(q.op) || !l.running.Load() {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiting.Wants(keys)
}

// wait takes over a write. Only the writer's goroutines call it.
func (l *locks) wait(q request) {
	write := lockqueue.Write{Keys: neededKeys(q), Locks: prepares(q.op), Age: lockqueue.Age{Stamp: q.op.Stamp}}
	if attempt := q.op.Step.GetAttempt(); attempt != nil {
		write.Age = lockqueue.AgeOf(attempt)
	}
	now := l.config.Clock.Uptime()
	if q.op.Deadline != 0 {
		left := time.Unix(0, q.op.Deadline).Sub(l.config.Clock.Now())
		write.Deadline = now + min(max(left, 0), time.Hour) // a client's may be far enough off to overflow
	}
	weight, budget := int64(operation.Weight(q.op)), l.writes.budget
	l.mu.Lock()
	room := l.bytes == 0 || l.bytes <= budget.memoryBytes/oneQueueShare && budget.queuedBytes.Load() <= budget.memoryBytes/allQueuesShare
	if room = room && l.waiting.Add(write, q, now); room {
		l.charge(weight)
		l.waits.began()
		if !l.running.Swap(true) {
			l.loops.Go(l.run)
		}
	}
	l.mu.Unlock()
	if l.changed.Raise(); !room {
		q.done(tooManyWaiting)
	}
}

// charge counts bytes against the node's budget for queues. The caller holds mu.
func (l *locks) charge(bytes int64) {
	l.bytes += bytes
	l.writes.budget.queuedBytes.Add(bytes)
}

// run acts on the waiting writes until there are none.
func (l *locks) run() {
	ticks := time.NewTicker(lockTick)
	defer ticks.Stop()
	for l.advance() {
		select {
		case <-l.changed:
		case <-ticks.C:
		}
	}
}

// advance reports whether any writes are left.
func (l *locks) advance() bool {
	refusal, limit := waitedTooLong, longestWait
	if l.ctx.Err() != nil || !l.group.Leading() {
		refusal, limit = misrouted, 0
	}
	l.mu.Lock()
	plan := l.waiting.Advance(l.config.Clock.Uptime(), limit, l.holderOf)
	left := !l.waiting.Empty()
	l.running.Store(left)
	l.mu.Unlock()
	for _, w := range plan.Overdue {
		l.answer(w, refusal)
	}
	for _, w := range plan.Ready {
		q := w.Request
		q.waited, q.done = true, func(result *pb.Result) { l.answer(w, result) }
		l.writes.submit(q)
	}
	for _, abort := range plan.Aborts {
		(*l.deciders.Load()).Abort(abort.Attempt, abort.Keys, abort.Quiet)
	}
	return left
}

// answer ends a write's wait, unless it has met another intent.
func (l *locks) answer(w *lockqueue.Waiter[request], result *pb.Result) {
	again := result.Code == pb.Code_CODE_LOCKED
	l.mu.Lock()
	if again {
		w.WaitAgain()
	} else {
		l.waiting.Remove(w)
		l.charge(-int64(operation.Weight(w.Request.op)))
	}
	l.mu.Unlock()
	if l.changed.Raise(); !again {
		l.waits.ended(l.config.Clock.Uptime(), w)
		if w.Request.lockWait != nil {
			*w.Request.lockWait += w.Waited
		}
		w.Request.done(result)
	}
}

// refusePrepares lets a tenant's intents drain, so that it can be cleared.
func (l *locks) refusePrepares(tenant keyspace.Tenant) {
	if !l.txns.Intents.Any() {
		return
	}
	l.clearing.Change(func(tenants map[keyspace.Tenant]time.Duration) {
		now := l.config.Clock.Uptime()
		maps.DeleteFunc(tenants, func(_ keyspace.Tenant, until time.Duration) bool { return until <= now })
		tenants[tenant] = now + clearingTime
	})
}
