package partition

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// A read that meets an intent asks the decider, and then goes through the queue again. The second
// reading has a later read index. So if an attempt without a decision still has its intent then, its
// decision was not dropped in between, and it was undecided when the decider answered. Any other
// intent that the second reading meets was laid during the read, so the record beneath it will do.

const (
	// A node has at most maxLookups groups of reads that wait for deciders, each for lookupTimeout.
	maxLookups    = 4096
	lookupsAtOnce = 64
	lookupTimeout = 1500 * time.Millisecond
	// A partition is at rest if it has no intents, and has applied no entry for restTime.
	restTime = 20 * time.Millisecond
)

var (
	tooManyLookups = operation.Refusal(pb.Code_CODE_BUSY, "too many reads are waiting for transactions")
	noDecider      = operation.Refusal(pb.Code_CODE_UNREACHABLE, "the key is held by a transaction whose deciding partition cannot be reached")
	readAgain      = operation.Refusal(pb.Code_CODE_START_OVER, "the keys kept changing while they were read")
)

// verdicts is what a read has learnt from deciders.
type verdicts struct {
	committed map[operation.AttemptID]bool
	// within is the part of a scan's range that its first reading covered.
	within keyspace.Range
}

func (q request) reading(now storage.Timestamp) *fsm.Reading {
	if q.asked == nil {
		return &fsm.Reading{Now: now}
	}
	return &fsm.Reading{Now: now, Committed: q.asked.committed}
}

// unsettledReads gathers the reads that have met intents. Reads that depend on just one decider share a
// group, so a decider that is down holds up no other's.
type unsettledReads struct {
	groups    []*readGroup
	byDecider map[keyspace.Address]*readGroup
}

// readGroup is some reads, and the attempts to ask about for them.
type readGroup struct {
	requests []request
	attempts map[operation.AttemptID]*peerpb.Attempt
}

// answer gives a read its result, unless that depends on attempts that it has yet to ask about.
func (u *unsettledReads) answer(q request, result *pb.Result, reading *fsm.Reading) {
	if len(reading.Unasked) == 0 || q.asked != nil || result.Code != pb.Code_CODE_OK {
		q.done(result)
		return
	}
	if q.asked = new(verdicts); q.op.Scan != nil {
		q.asked.within = operation.Scanned(q.op, result.Scan)
	}
	var decider keyspace.Address // it stays empty if there are several
	if len(reading.Unasked) == 1 {
		decider = keyspace.Address(slices.Collect(maps.Values(reading.Unasked))[0].Decider)
	}
	if group := u.byDecider[decider]; group != nil && decider != "" {
		group.requests = append(group.requests, q)
		maps.Copy(group.attempts, reading.Unasked)
		return
	}
	if u.byDecider == nil {
		u.byDecider = map[keyspace.Address]*readGroup{}
	}
	group := &readGroup{[]request{q}, reading.Unasked}
	u.groups, u.byDecider[decider] = append(u.groups, group), group
}

// askDeciders queues the reads again once it has the fates of their attempts. It does not block.
func (r *reader) askDeciders(u unsettledReads) {
	for _, group := range u.groups {
		r.askFor(group)
	}
}

func (r *reader) askFor(u *readGroup) {
	if !r.lookupSlots.TryAcquire(1) {
		answerAll(u.requests, tooManyLookups)
		return
	}
	r.loops.Go(func() {
		defer r.lookupSlots.Release(1)
		committed, err := r.lookUp(slices.Collect(maps.Values(u.attempts)))
		if err != nil {
			answerAll(u.requests, noDecider)
			return
		}
		for _, q := range u.requests {
			q.asked.committed = committed
			r.queue.submit(q)
		}
	})
}

func (r *reader) lookUp(attempts []*peerpb.Attempt) (map[operation.AttemptID]bool, error) {
	ctx, cancel := context.WithTimeout(r.ctx, lookupTimeout)
	defer cancel()
	deciders, fates := *r.deciders.Load(), make([]bool, len(attempts))
	var lookups errgroup.Group
	lookups.SetLimit(lookupsAtOnce)
	for i, attempt := range attempts {
		lookups.Go(func() (err error) {
			fates[i], err = deciders.Committed(ctx, attempt)
			return err
		})
	}
	err := lookups.Wait()
	committed := make(map[operation.AttemptID]bool, len(attempts))
	for i, attempt := range attempts {
		committed[operation.AttemptID(attempt.Id)] = fates[i]
	}
	return committed, err
}

// readStep answers a lookup, or one partition's part of a transaction that only reads. In that part, an
// absent key's result has the version of its expired record, if one is stored. The part's own result is found
// if the partition is at rest. The caller holds viewMu.
func (r *reader) readStep(op *peerpb.Op, state *fsm.State, reading *fsm.Reading) *pb.Result {
	step := op.Step
	if step.Kind == peerpb.TxnStep_KIND_LOOKUP {
		return r.txns.LookUp(step.Attempt)
	}
	mark := &peerpb.ReadMark{Partition: uint64(state.ID), Epoch: uint64(state.Epoch), Index: uint64(state.Applied)}
	if since := step.Since; since != nil && (since.Partition != mark.Partition || since.Epoch != mark.Epoch) {
		return readAgain
	}
	// The record cache is much faster than a view, and is of one moment too unless a commit comes between.
	atomic, commits := step.Atomic && len(op.Calls) > 1, r.commits.Load()
	result := r.readKeys(op, state, reading, r.config.Store.Get)
	if atomic && (commits%2 == 1 || r.commits.Load() != commits) {
		view := r.config.Store.View()
		defer view.Close()
		result = r.readKeys(op, state, reading, view.Record)
	}
	if atomic && len(reading.Unasked) > 0 { // each decider would answer as of a different moment
		return readAgain
	}
	if result.Code == pb.Code_CODE_OK {
		result.Value, _ = mark.MarshalVT() // it has only numbers
		result.Found = !r.txns.Intents.Any() && state.Time.Add(restTime) < reading.Now
	}
	return result
}

func (r *reader) readKeys(op *peerpb.Op, state *fsm.State, reading *fsm.Reading, get func(keyspace.Address) (storage.Record, bool)) *pb.Result {
	step, slab := op.Step, make([]pb.Result, len(op.Calls))
	result, readBytes := &pb.Result{Results: make([]*pb.Result, len(op.Calls))}, 0
	for i, call := range op.Calls {
		address := operation.CallAddress(op, call)
		if !state.Range.Contains(address) || state.Spans.Find(keyspace.Position{Address: address}) != nil || state.SaltAt(address) != nil {
			return readAgain
		}
		record, stored := get(address)
		if step.Since != nil && r.txns.Unversioned.After(keyspace.Index(step.Since.Index), address) {
			return readAgain
		}
		record, alive := reading.See(record, stored, r.txns.Intents.At(address))
		one := &slab[i]
		one.Found, one.Version, one.ExpireTime = alive, record.Version, int64(record.ExpireTime)
		if alive && call.Kind == pb.Kind_KIND_GET && step.Since == nil {
			if one.Value, readBytes = record.Value, readBytes+len(record.Value); readBytes > operation.MaxTxnReadBytes {
				return operation.ReadsTooMuch(step.Places[i])
			}
		}
		result.Results[i] = one
	}
	return result
}
