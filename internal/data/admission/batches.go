package admission

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A batch is useful to its caller only once its last call is answered, and refusing it whole costs the
// least. So a node begins only as many batches as it can finish in batchTime, and finishes those that
// it has begun.
const (
	batchTime = 750 * time.Millisecond
	// However slow a node is, it begins batches of up to leastBatched calls in all.
	leastBatched = 512
	// The node has to read even a batch that it refuses, so it tells the sender to wait longer than
	// others.
	batchHorizon = 5 * time.Second
)

// Batch is some calls that one caller sends together.
type Batch struct {
	// Tenant is that of most of the calls.
	Tenant       keyspace.Tenant
	Caller       string
	Calls, Bytes int
}

// openBatches counts the calls of the batches that the node has begun and not finished.
type openBatches struct {
	calls, bytes int
	tenants      map[keyspace.Tenant]*tenantBatches
	// busyPeriod began when the open calls were last fewer than leastBatched. refusedAt is the time of
	// the last refusal, or 0.
	busyPeriod
	refusedAt time.Duration
	// finished counts calls since the last tick, and finishRate is smoothed.
	finished   int
	finishRate float64
	retries    retrySchedule
}

type tenantBatches struct {
	calls   int
	callers map[string]int
}

// full reports whether the node has as many calls open as it should. A new burst is not refused for
// its first queueTime, in which the node learns how fast it can serve the burst.
func (o *openBatches) full(now time.Duration) bool {
	lasting := now-o.since >= queueTime || o.refusedAt != 0 && now-o.refusedAt < releaseAfter
	return lasting && o.calls >= max(leastBatched, o.finished, int(o.rate(now, o.finishRate)*batchTime.Seconds()))
}

// crowds reports whether a batch would give its tenant and its caller an even share or more.
func (o *openBatches) crowds(b Batch) (Scope, bool) {
	tenants, own := len(o.tenants), o.tenants[b.Tenant]
	if own == nil {
		tenants, own = tenants+1, new(tenantBatches)
	}
	scope, callers, mine := Scope{Tenant: b.Tenant}, len(own.callers), own.callers[b.Caller]
	if mine == 0 {
		callers++
	} else if 2*mine > own.calls {
		scope.Caller = b.Caller
	}
	return scope, (own.calls+b.Calls)*tenants >= o.calls+b.Calls && (mine+b.Calls)*callers >= own.calls+b.Calls
}

// refuse notes a refusal. It returns the figures to report, and how long the sender should wait.
func (o *openBatches) refuse(now time.Duration, b Batch) (state crowding, retryAfter time.Duration) {
	rate := o.rate(now, o.finishRate)
	o.refusedAt, state.wait = now, min(timeFor(float64(o.calls), max(rate, 1)), now-o.since)
	if own := o.tenants[b.Tenant]; own != nil {
		state.share = float64(own.calls) / float64(o.calls)
	}
	return state, o.retries.take(now, now+queueTime, timeFor(float64(b.Calls), max(rate, leastBatched)), batchHorizon)
}

func (o *openBatches) begin(now time.Duration, b Batch) {
	if o.calls < leastBatched {
		o.busyPeriod = busyPeriod{since: now}
	}
	own := o.tenants[b.Tenant]
	if own == nil {
		own = &tenantBatches{callers: map[string]int{}}
		o.tenants[b.Tenant] = own
	}
	o.calls, o.bytes, own.calls = o.calls+b.Calls, o.bytes+b.Bytes, own.calls+b.Calls
	own.callers[b.Caller] += b.Calls
}

func (o *openBatches) end(b Batch) {
	own := o.tenants[b.Tenant]
	o.calls, o.bytes, own.calls = o.calls-b.Calls, o.bytes-b.Bytes, own.calls-b.Calls
	o.finished, o.done = o.finished+b.Calls, o.done+b.Calls
	if own.callers[b.Caller] -= b.Calls; own.callers[b.Caller] == 0 {
		delete(own.callers, b.Caller)
	}
	if own.calls == 0 {
		delete(o.tenants, b.Tenant)
	}
}

func (o *openBatches) tick(elapsed time.Duration) {
	rate := float64(o.finished) / elapsed.Seconds()
	o.finishRate, o.finished = o.finishRate+(rate-o.finishRate)/3, 0
}

// BeginBatch admits a batch, which must not be empty, or returns one refusal for all its calls. If it
// admits the batch, each call must still Enter, and the caller must call EndBatch.
func (a *Admitter) BeginBatch(b Batch) *pb.Result {
	r, now := Request{Op: &peerpb.Op{Tenant: string(b.Tenant)}, Caller: b.Caller}, a.uptime()
	a.mu.Lock()
	defer a.mu.Unlock()
	open := &a.batches
	bytes := int64(open.bytes)
	if scope, crowds := open.crowds(b); crowds && (open.full(now) || bytes > a.config.QueueBytes) || bytes > 2*a.config.QueueBytes {
		state, retryAfter := open.refuse(now, b)
		return a.backlog.refused.refuse(now, scope, b.Calls, state, retryAfter)
	}
	if refusal := a.turnAway(now, r, b.Calls); refusal != nil {
		return refusal
	}
	open.begin(now, b)
	a.backlog.refused.admit(r, b.Calls)
	return nil
}

// EndBatch is called once every call has its result.
func (a *Admitter) EndBatch(b Batch) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.batches.end(b)
}
