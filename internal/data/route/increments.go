package route

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A client sends its waiting increments of one key as one increment of their sum. They all go the same
// way and have the same bounds, so the counter passes through each one's value on its way to the last,
// and each caller's exact result follows from the sum's. The sum is an ordinary numbered write, so it
// is applied whole and at most once. If it is turned away for any passing reason, it was not applied,
// and each increment goes on by itself.

const (
	// A key's first increments are sent at once, so a cold key never waits. Further ones gather in a
	// batch until one of those is answered, or for gatherTime at most.
	incrementsUnderWay = 2
	gatherTime         = 20 * time.Millisecond
	// With at most maxCombined deltas of up to maxSummedDelta, neither a sum nor a shifted bound overflows.
	maxCombined      = 1 << 14
	maxCombinedBound = 1 << 62
)

// incrementKind is what increments must share to be combined.
type incrementKind struct {
	tenant, key        string
	min, max, ttl      int64
	hasMin, hasMax, up bool
}

// increments has an entry for each kind of increment that is under way. The zero value is ready.
type increments struct {
	mu    sync.Mutex
	kinds map[incrementKind]incrementLine
}

type incrementLine struct {
	// underWay counts the single increments and batches that have been sent.
	underWay int
	// gathering is the batch that takes further increments, or nil.
	gathering *incrementBatch
}

type incrementBatch struct {
	// deltas has each caller's, in order, or 0 for one that has withdrawn. Until the batch stops
	// gathering, it and the next two belong to increments.mu.
	deltas []int64
	sum    int64
	// deadline is the latest of the callers'.
	deadline time.Time
	// turn is raised when the batch may be sent, and done is closed when the fields below are set.
	turn syncx.Signal
	done chan struct{}

	result *pb.Result
	// answersAll is false if the callers must go on by themselves.
	answersAll bool
	// values has the counter's value after each caller's increment, if the batch was applied.
	values []int64
}

func combinable(op *peerpb.Op) bool {
	within := func(n, bound int64) bool { return -bound <= n && n <= bound }
	return op.RequestId == "" && op.IfVersion == nil && op.Delta != 0 && within(op.Delta, maxSummedDelta) &&
		within(op.GetMin(), maxCombinedBound) && within(op.GetMax(), maxCombinedBound)
}

func (r *Router) increment(ctx context.Context, op *peerpb.Op) *pb.Result {
	// A node has admitted each of its calls already, and for callers of their own.
	if r.Forwarder != nil || !r.links.takesCombined.Load() || !combinable(op) || ctx.Err() != nil {
		return r.atHome(ctx, op)
	}
	kind := incrementKind{op.Tenant, string(op.Key), op.GetMin(), op.GetMax(), op.Ttl, op.Min != nil, op.Max != nil, op.Delta > 0}
	batch, place := r.increments.join(ctx, kind, op.Delta)
	if batch == nil {
		defer r.increments.answered(kind)
		return r.atHome(ctx, op)
	}
	if place == 0 {
		go r.sendIncrements(kind, batch) // it ends by the batch's deadline, or with the router
	}
	select {
	case <-batch.done:
	case <-ctx.Done():
		if r.increments.withdraw(kind, batch, place) {
			return tooLate
		}
		return gaveUpWaiting
	}
	switch result := batch.result; {
	case !batch.answersAll:
		return r.atHome(ctx, op)
	case result.Code == pb.Code_CODE_OK:
		return &pb.Result{Found: true, Version: result.Version, ExpireTime: result.ExpireTime, Number: batch.values[place]}
	case result.Code == pb.Code_CODE_OUT_OF_RANGE:
		own, bound := result.CloneVT(), "min"
		if kind.up {
			bound = "max"
		}
		own.Message = operation.PassesBound(result.Number, op.Delta, bound)
		return own
	default:
		return result
	}
}

func (r *Router) sendIncrements(kind incrementKind, batch *incrementBatch) {
	select {
	case <-batch.turn:
	case <-time.After(gatherTime):
	}
	r.increments.seal(kind)
	defer r.increments.answered(kind)
	defer close(batch.done)
	op := kind.combine(batch.deltas)
	if op == nil {
		return
	}
	ctx, cancel := context.WithDeadline(r.life.ctx, batch.deadline)
	defer cancel()
	result := r.atHome(ctx, op)
	batch.result, batch.values = result, make([]int64, len(batch.deltas))
	batch.answersAll = result.Code == pb.Code_CODE_UNKNOWN || operation.Final(result) && !operation.MayFitApart(op, result)
	value := result.Number - op.Delta
	for i, delta := range batch.deltas {
		value += delta
		batch.values[i] = value
	}
}

// combine returns the increment that stands for some deltas, or nil if all are 0.
func (k incrementKind) combine(deltas []int64) *peerpb.Op {
	var first, sum int64
	var calls uint32
	for _, delta := range deltas {
		if delta != 0 {
			first, sum, calls = cmp.Or(first, delta), sum+delta, calls+1
		}
	}
	if calls == 0 {
		return nil
	}
	op := &peerpb.Op{Kind: pb.Kind_KIND_INCREMENT, Tenant: k.tenant, Key: []byte(k.key), Ttl: k.ttl, Delta: sum, Absorbed: calls - 1, Combined: true}
	// The partition checks only the last value. The bound that the counter moves away from is the
	// first value's to keep, so it is shifted by the distance between the two.
	if k.up {
		k.min += sum - first
	} else {
		k.max += sum - first
	}
	if k.hasMin {
		op.Min = &k.min
	}
	if k.hasMax {
		op.Max = &k.max
	}
	return op
}

// join returns the batch that an increment is now part of, and its place there. If it returns nil, the
// caller sends the increment by itself and then calls answered.
func (in *increments) join(ctx context.Context, kind incrementKind, delta int64) (batch *incrementBatch, place int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.kinds == nil {
		in.kinds = map[incrementKind]incrementLine{}
	}
	line := in.kinds[kind]
	if batch = line.gathering; batch == nil && line.underWay >= incrementsUnderWay {
		batch = &incrementBatch{turn: syncx.NewSignal(), done: make(chan struct{})}
	}
	if batch == nil || !batch.hasRoom(kind, delta) {
		line.underWay++
		in.kinds[kind] = line
		return nil, 0
	}
	if line.gathering == nil {
		in.kinds[kind] = incrementLine{line.underWay, batch}
	}
	deadline, bounded := ctx.Deadline()
	if !bounded {
		deadline = time.Now().Add(defaultTimeout)
	}
	if batch.deltas, batch.sum = append(batch.deltas, delta), batch.sum+delta; deadline.After(batch.deadline) {
		batch.deadline = deadline
	}
	return batch, len(batch.deltas) - 1
}

// hasRoom also keeps a sum within the distance between min and max, so that the shifted bounds stay in order.
func (b *incrementBatch) hasRoom(kind incrementKind, delta int64) bool {
	distance := max(b.sum+delta, -b.sum-delta)
	return len(b.deltas) < maxCombined && (!kind.hasMin || !kind.hasMax || kind.min+distance <= kind.max)
}

// withdraw takes an increment out of its batch, unless that has been sealed.
func (in *increments) withdraw(kind incrementKind, batch *incrementBatch, place int) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	gathering := in.kinds[kind].gathering == batch
	if gathering {
		batch.sum, batch.deltas[place] = batch.sum-batch.deltas[place], 0
	}
	return gathering
}

// seal closes the batch that is gathering, and counts it as under way.
func (in *increments) seal(kind incrementKind) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.kinds[kind] = incrementLine{underWay: in.kinds[kind].underWay + 1}
}

// answered ends an increment or a batch that was under way, and lets the next batch go.
func (in *increments) answered(kind incrementKind) {
	in.mu.Lock()
	defer in.mu.Unlock()
	line := in.kinds[kind]
	if line.underWay--; line == (incrementLine{}) {
		delete(in.kinds, kind)
		return
	}
	if in.kinds[kind] = line; line.gathering != nil {
		line.gathering.turn.Raise()
	}
}
