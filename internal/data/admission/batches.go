package admission

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A batch is of use only once its last call is answered, and is cheapest to refuse whole.
// So a node begins no more batches than it can finish in batchTime, and finishes
// those that it has begun.
const (
	batchTime = 750 * time.Millisecond
	// leastBatched calls are begun however slow the node is.
	leastBatched = 512
	// Even a refused batch has to be read, so its sender is kept away for longer than others.
	batchHorizon = 5 * time.Second
)

// Batch is some calls that one caller sends together.
type Batch struct {
	// Tenant is that of most of the calls.
	Tenant       keyspace.Tenant
	Caller       string
	Calls, Bytes int
}

// openBatches is the calls of the batches that have been begun. The zero value is empty.
type openBatches struct {
	calls, bytes int
	tenants      map[keyspace.Tenant]*tenantBatches
	// busyPeriod began when there last were too few to refuse any, and refusedAt is 0 until one is.
	busyPeriod
	refusedAt time.Duration
	// finished counts calls since the last tick, and finishRate is smoothed.
	finished   int
	finishRate float64
	turns      turns
}

type tenantBatches struct {
	calls   int
	callers map[string]int
}

// full gives a burst queueTime to show how fast it is served.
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

// refuse returns how things stand, and when to try again.
func (o *openBatches) refuse(now time.Duration, b Batch) (state crowding, retryAfter time.Duration) {
	rate := o.rate(now, o.finishRate)
	o.refusedAt, state.wait = now, min(timeFor(float64(o.calls), max(rate, 1)), now-o.since)
	if own := o.tenants[b.Tenant]; own != nil {
		state.share = float64(own.calls) / float64(o.calls)
	}
	return state, o.turns.takeWithin(batchHorizon, now, now+queueTime, timeFor(float64(b.Calls), max(rate, leastBatched)))
}

func (o *openBatches) begin(now time.Duration, b Batch) {
	if o.calls < leastBatched {
		o.busyPeriod = busyPeriod{since: now}
	}
	if o.tenants == nil {
		o.tenants = map[keyspace.Tenant]*tenantBatches{}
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

// BeginBatch returns a refusal for all calls of a batch, which must have some. Otherwise each
// call has yet to Enter, and EndBatch must follow.
func (a *Admitter) BeginBatch(b Batch) *pb.Result {
	r, now := Request{Op: &pb.Op{Tenant: string(b.Tenant)}, Caller: b.Caller}, a.uptime()
	a.mu.Lock()
	defer a.mu.Unlock()
	open := &a.batches
	bytes := int64(open.bytes)
	if scope, crowds := open.crowds(b); crowds && (open.full(now) || bytes > a.config.QueueBytes) || bytes > 2*a.config.QueueBytes {
		state, retryAfter := open.refuse(now, b)
		return a.backlog.refused.refuse(now, scope, b.Calls, state, retryAfter)
	}
	if refusal := a.turnAway(now, a.throttleOf(r), r, b.Calls); refusal != nil {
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
