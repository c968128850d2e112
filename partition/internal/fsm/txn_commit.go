package fsm

import (
	"bytes"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// This file applies the two steps that judge a transaction's calls: prepare and decide.

var (
	rearranged   = operation.Refusal(pb.Code_CODE_START_OVER, "the transaction's keys have moved")
	aborted      = operation.Refusal(pb.Code_CODE_START_OVER, "an older write needed one of the transaction's keys")
	clockReset   = operation.Refusal(pb.Code_CODE_START_OVER, "the cluster's clock was reset during the transaction")
	locked       = operation.Refusal(pb.Code_CODE_LOCKED, "a key is held by a transaction")
	stillSalt    = operation.Refusal(pb.Code_CODE_BUSY, "a counter is being unsalted")
	tooManyLarge = operation.Refusal(pb.Code_CODE_BUSY, "too many writes at once have read large values")
	tablesFull   = operation.Refusal(pb.Code_CODE_BUSY, "the partition has too many transactions under way")
)

// transactor applies the steps of transactions.
type transactor struct {
	*salter
	*Txns
}

// draft is the keys of one step, as its calls leave them.
type draft struct {
	keys []slot
	// of has the index in keys of each call's key.
	of []int
}

// prepare judges a partition's calls, and lays an intent on each of their keys. It does so even if a
// condition fails, because that failure must still hold when the transaction is decided.
func (t *transactor) prepare(op *peerpb.Write) *pb.Result {
	d, refusal := t.begin(op)
	switch {
	case refusal != nil:
		return refusal
	case t.Intents.full():
		return tablesFull
	}
	result := t.judge(d, op, 0)
	attempt, request := op.Step.Attempt.CloneVT(), op.Step.Request
	for _, key := range d.keys {
		intent := &peerpb.Intent{Attempt: attempt, Pins: key.seenAlive}
		if key.written && result.Code == pb.Code_CODE_OK {
			intent.Writes, intent.Found = true, key.found
			intent.Value, intent.Version, intent.ExpireTime = bytes.Clone(key.Value), key.Version, int64(key.ExpireTime)
		}
		if string(request.GetAddress()) == string(key.address) {
			intent.Request = request.CloneVT()
		}
		t.setIntent(key.address, intent)
	}
	return result
}

// decide settles a transaction: it judges this partition's calls, and applies them if no call has failed.
func (t *transactor) decide(op *peerpb.Write) *pb.Result {
	step := op.Step
	if step.Attempt != nil {
		if step.Prepared.GetRepeated() {
			return step.Prepared
		}
		if refusal := t.refuseDecide(step.Attempt); refusal != nil {
			return refusal
		}
	}
	d, refusal := t.begin(op)
	if refusal != nil {
		return refusal
	}
	result := withPrepared(t.judge(d, op, operation.ValueBytes(step.Prepared)), step)
	if result.Code == pb.Code_CODE_OK {
		for _, key := range d.keys {
			t.keep(key)
		}
	}
	if request := step.Request; request != nil {
		t.remember(rowOf(request), request.Fingerprint, result)
	}
	if step.Attempt != nil && (result.Code == pb.Code_CODE_OK || len(step.Attempt.Request) > 0) {
		t.setDecision(newDecision(step, result))
	}
	return result
}

// withPrepared returns the result of the whole transaction.
func withPrepared(own *pb.Result, step *peerpb.TxnStep) *pb.Result {
	if failure := operation.EarlierFailure(own, step.Prepared); failure != nil {
		return failure
	}
	if step.Prepared == nil {
		return own
	}
	for i, place := range step.Places {
		step.Prepared.Results[place] = own.Results[i]
	}
	return step.Prepared
}

func newDecision(step *peerpb.TxnStep, result *pb.Result) *peerpb.Decision {
	decision := &peerpb.Decision{Outcome: peerpb.Decision_OUTCOME_COMMITTED, Attempt: step.Attempt, Intents: step.Intents}
	if result.Code != pb.Code_CODE_OK {
		decision.Outcome = peerpb.Decision_OUTCOME_FAILED
	}
	if len(step.Attempt.Request) > 0 {
		decision.Result = result
	}
	return decision.CloneVT() // so that it does not keep its whole entry in memory
}

// begin returns a step's keys, which are not yet opened. It returns a result instead if the step
// cannot be taken now, or if it repeats a request.
func (t *transactor) begin(op *peerpb.Write) (*draft, *pb.Result) {
	if t.loadedTooMuch() {
		return nil, tooManyLarge
	}
	d := &draft{keys: make([]slot, 0, len(op.Calls)), of: make([]int, len(op.Calls))}
	indexes := make(map[keyspace.Address]int, len(op.Calls))
	var refusal *pb.Result
	for i, call := range op.Calls {
		address := keyspace.Encode(keyspace.Tenant(op.Tenant), keyspace.Lane(call.Lane), call.Key)
		index, seen := indexes[address]
		switch {
		case seen:
		case !t.Range.Contains(address) || t.bucketed(address, call):
			return nil, rearranged
		case len(t.Salts) > 0 && t.needsExactValue(address):
			refusal = stillSalt // the loop goes on, so that all of the step's counters are unsalted at once
		case refusal != nil:
		case t.Intents.pendingAt(address) != nil:
			refusal = locked
		default:
			index, indexes[address] = len(d.keys), len(d.keys)
			d.keys = append(d.keys, slot{address: address})
		}
		d.of[i] = index
	}
	if refusal == nil && op.Step.Request != nil {
		refusal = t.recall(op.Step.Request)
	}
	return d, refusal
}

// judge carries a step's calls out on its draft. It returns their results, or the first failure.
// readBytes is the size of the values that the transaction has read elsewhere.
func (t *transactor) judge(d *draft, op *peerpb.Write, readBytes int) *pb.Result {
	slab, results := make([]pb.Result, len(op.Calls)), make([]*pb.Result, len(op.Calls))
	for i, call := range op.Calls {
		place, key, result := uint32(i), &d.keys[d.of[i]], &slab[i]
		if len(op.Step.Places) > 0 {
			place = op.Step.Places[i]
		}
		t.Version = max(t.Version, call.VersionFloor)
		if !key.opened {
			seenAlive := key.seenAlive
			*key = t.open(key.address, call)
			key.seenAlive = key.seenAlive || seenAlive
			t.loadedBytes += len(key.Value)
		}
		outcome := t.call(key, call)
		if fill(result, outcome); outcome.Code != pb.Code_CODE_OK {
			result.Index, result.Message = new(place), explain(call, outcome)
			return result
		}
		switch call.Kind {
		case pb.Kind_KIND_GET:
			result.Value, readBytes = slices.Clip(key.Value), readBytes+len(key.Value)
		case pb.Kind_KIND_EXPIRE: // it writes the whole value again
			readBytes += len(key.Value)
		case pb.Kind_KIND_CHECK:
			if !key.written { // so that a thousand checks do not hold a thousand values
				*key = slot{address: key.address, seenAlive: key.seenAlive}
			}
		}
		if readBytes > operation.MaxTxnReadBytes {
			return operation.ReadsTooMuch(place)
		}
		results[i] = result
	}
	return &pb.Result{Results: results}
}

// recall returns the first result of a request, and renews it. It returns nil for a new request.
func (t *transactor) recall(request *peerpb.TxnRequest) *pb.Result {
	first := t.remembered(rowOf(request))
	switch {
	case first == nil:
		return nil
	case !bytes.Equal(first.Fingerprint, request.Fingerprint):
		return &pb.Result{Code: pb.Code_CODE_REQUEST_ID_REUSED, Message: requestReused, Repeated: true}
	}
	t.remember(rowOf(request), request.Fingerprint, first.Result)
	return asRepeat(first.Result)
}

func rowOf(request *peerpb.TxnRequest) storage.Request {
	return storage.Request{Address: keyspace.Address(request.Address), ID: request.Id}
}

func (t *transactor) setIntent(address keyspace.Address, intent *peerpb.Intent) {
	t.Intents.set(address, intent)
	t.batch.SetIntent(address, intent)
}

func (t *transactor) setDecision(decision *peerpb.Decision) {
	t.Decisions.set(DecisionKeyOf(decision.Attempt), decision)
	t.batch.SetDecision(decision.Attempt, decision)
}
