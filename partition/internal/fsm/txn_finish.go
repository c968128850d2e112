package fsm

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// This file applies the steps that end an attempt. Each may come late or again, and from any node.

// decideWindow is how long after it began an attempt can be decided. It is measured on the partition's
// time, which never goes back within an epoch. So a marker is needless after that, whatever the clocks do.
const decideWindow = 20 * time.Second

var stepDone = new(pb.Result)

func (t *transactor) finish(address keyspace.Address, op *peerpb.Write) *pb.Result {
	step := op.Step
	switch step.Kind {
	case peerpb.TxnStep_KIND_ABORT:
		return t.abort(step.Attempt)
	case peerpb.TxnStep_KIND_RECALL:
		return t.recallAlone(address, op)
	}
	if slices.ContainsFunc(step.Endings, func(e *peerpb.Ending) bool { return !t.Range.Contains(keyspace.Address(e.Address)) }) {
		return rearranged
	}
	for _, ending := range step.Endings {
		if step.Kind == peerpb.TxnStep_KIND_RESOLVE {
			t.resolve(ending)
		} else {
			t.forget(ending)
		}
	}
	return stepDone
}

// Outlived reports whether it is too late for an attempt to be decided here, and will be for good.
func (s *State) Outlived(attempt *peerpb.Attempt) bool {
	epoch := clock.Epoch(attempt.ClockEpoch)
	return s.ClockEpoch > epoch || s.ClockEpoch == epoch && s.Time > storage.Timestamp(attempt.Began).Add(decideWindow)
}

// refuseDecide returns why an attempt cannot be decided, or nil. If it is too old, the refusal's stamp is the
// partition's time, at which the next attempt may begin.
func (t *transactor) refuseDecide(attempt *peerpb.Attempt) *pb.Result {
	switch {
	case t.ClockEpoch != clock.Epoch(attempt.ClockEpoch):
		return clockReset
	case t.Outlived(attempt):
		return &pb.Result{Code: pb.Code_CODE_START_OVER, Message: "the transaction took too long to reach its deciding partition", Stamp: int64(t.Time)}
	case t.Decisions.pendingAt(DecisionKeyOf(attempt)) != nil:
		return aborted
	case t.Decisions.full():
		return tablesFull
	}
	return nil
}

// abort answers with an attempt's decision, and first makes a marker if there is none. If a decision was
// there and has been dropped, the answer is wrong but harmless: the attempt has no intents left.
func (t *transactor) abort(attempt *peerpb.Attempt) *pb.Result {
	if decision := t.Decisions.pendingAt(DecisionKeyOf(attempt)); decision != nil {
		return &pb.Result{Value: encode(&peerpb.Decision{Outcome: decision.Outcome, Result: decision.Result})}
	}
	if !t.Outlived(attempt) {
		if t.Decisions.full() {
			return tablesFull
		}
		t.setDecision(&peerpb.Decision{Outcome: peerpb.Decision_OUTCOME_ABORTED, Attempt: attempt.CloneVT()})
	}
	return &pb.Result{Value: encode(&peerpb.Decision{Outcome: peerpb.Decision_OUTCOME_ABORTED})}
}

// LookUp answers a read that asks for an attempt's fate.
func (t *Txns) LookUp(attempt *peerpb.Attempt) *pb.Result {
	return &pb.Result{Value: encode(&peerpb.Decision{Outcome: t.Decisions.At(DecisionKeyOf(attempt)).GetOutcome()})}
}

func (t *transactor) resolve(ending *peerpb.Ending) {
	address := keyspace.Address(ending.Address)
	intent := t.Intents.pendingAt(address)
	if intent == nil || intent.Attempt.GetId() != ending.Attempt {
		return
	}
	t.keep(slot{address: address, Record: recordOf(intent), found: intent.Found, written: intent.Writes && ending.Commit})
	if intent.Request != nil && ending.Result != nil {
		t.remember(rowOf(intent.Request), intent.Request.Fingerprint, ending.Result)
	}
	t.setIntent(address, nil)
}

// forget drops a decision, whose sender has resolved all its intents. A marker stays while it is needed.
func (t *transactor) forget(ending *peerpb.Ending) {
	key := DecisionKey{keyspace.Address(ending.Address), operation.AttemptID(ending.Attempt)}
	if d := t.Decisions.pendingAt(key); d != nil && (d.Outcome != peerpb.Decision_OUTCOME_ABORTED || t.Outlived(d.Attempt)) {
		t.Decisions.set(key, nil)
		t.batch.SetDecision(d.Attempt, nil)
	}
}

// recallAlone answers with the first result of a request, or with one that is not marked as repeated.
func (t *transactor) recallAlone(address keyspace.Address, op *peerpb.Write) *pb.Result {
	switch {
	case t.bucketed(address, op):
		return rearranged
	case t.Intents.pendingAt(address) != nil:
		return locked
	}
	if first := t.recall(op.Step.Request); first != nil {
		return first
	}
	return stepDone
}
