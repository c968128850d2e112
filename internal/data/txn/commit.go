package txn

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// stepsAtOnce bounds the partitions that one transaction has steps under way at.
const stepsAtOnce = 64

var (
	noAnswer  = operation.Refusal(pb.Code_CODE_UNKNOWN, "the transaction's deciding partition did not answer in time")
	emptySlot = new(pb.Result)
)

// commit tries once to carry out a transaction that writes.
func (c *Coordinator) commit(ctx context.Context, p *plan) *pb.Result {
	if len(p.others) == 0 {
		return counted(&c.counts.OnePartition, c.sendOnce(p.decide(nil)))
	}
	result := c.commitAcross(ctx, p, 0)
	// A wrong clock may have left the decider's time ahead, so that every attempt would seem too old.
	if result.Code == pb.Code_CODE_START_OVER && result.Stamp > c.Clock.Now().UnixNano() {
		c.counts.Retries.Add(1)
		return c.commitAcross(ctx, p, result.Stamp)
	}
	return result
}

// commitAcross makes one attempt, which begins now or at the decider's time, whichever is later.
func (c *Coordinator) commitAcross(ctx context.Context, p *plan, decidersTime int64) *pb.Result {
	now := c.Clock.Read()
	attempt := &peerpb.Attempt{
		Id: rand.Uint64(), Decider: []byte(p.decider), Began: max(now.Time.UnixNano(), decidersTime), ClockEpoch: uint32(now.Epoch), Stamp: p.op.Stamp,
	}
	keepsResult, intents := p.request != nil && p.requestPart != &p.own, p.intents()
	if keepsResult {
		attempt.Request = p.request.Address
	}
	joined := newJoined(len(p.op.Calls))
	// A prepare must not go on waiting for its keys after gather has stopped waiting for it.
	deadline := min(cmp.Or(p.op.Deadline, math.MaxInt64), now.Time.Add(stepTimeout).UnixNano())
	c.gather(ctx, joined, p.others, func(other *part) *peerpb.Op {
		prepare := p.step(pb.Kind_KIND_WRITE_STEP, other, &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_PREPARE, Attempt: attempt})
		prepare.Deadline = deadline
		return prepare
	})
	prepared := joined.result()
	if !operation.Final(prepared) {
		c.finisher.rollBack(attempt, intents) // no decide was sent, and none will be
		return prepared
	}
	c.Reached(afterPrepare)
	decide := p.decide(attempt)
	decide.Step.Prepared, decide.Step.Intents = prepared, slicex.Texts[[]byte](intents)
	result := c.sendOnce(decide)
	switch {
	case result.Code == pb.Code_CODE_UNKNOWN:
		c.finisher.settle(attempt, intents, true)
	case !operation.Final(result) || result.Repeated || result.Code != pb.Code_CODE_OK && !keepsResult:
		c.finisher.rollBack(attempt, intents) // the only decide that was sent did not commit
	default:
		c.Reached(afterDecide)
		c.finisher.finish(attempt, intents, decisionOf(result, keepsResult), true)
	}
	return counted(&c.counts.Across, result)
}

// decisionOf returns what the decider has stored for an attempt that it gave a result.
func decisionOf(result *pb.Result, keepsResult bool) *peerpb.Decision {
	decision := &peerpb.Decision{Outcome: peerpb.Decision_OUTCOME_COMMITTED}
	if result.Code != pb.Code_CODE_OK {
		decision.Outcome = peerpb.Decision_OUTCOME_FAILED
	}
	if keepsResult {
		decision.Result = result.CloneVT()
		decision.Result.Hint = nil
	}
	return decision
}

// sendOnce sends a decide. It is never repeated: a result that is not CODE_UNKNOWN then tells for good
// whether this attempt has committed.
func (c *Coordinator) sendOnce(op *peerpb.Op) *pb.Result {
	ctx, cancel := context.WithTimeout(c.tasks.Context(), stepTimeout)
	defer cancel()
	results := make(chan *pb.Result, 1)
	c.Attempt(op, func(result *pb.Result) { results <- result })
	select {
	case result := <-results:
		return result
	case <-ctx.Done():
		return noAnswer
	}
}

// gather sends a step for each of some parts, with retries, and joins their results.
func (c *Coordinator) gather(ctx context.Context, joined *joined, parts []*part, stepOf func(*part) *peerpb.Op) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var mu sync.Mutex
	var refused atomic.Bool
	send := func(one *part) {
		// A step that is under way is not cut short, or its intents could be laid after they were rolled back.
		if refused.Load() {
			return
		}
		result := c.Router.DoAt(ctx, stepOf(one))
		mu.Lock()
		defer mu.Unlock()
		if joined.add(one, result); joined.refusal != nil {
			refused.Store(true)
		}
	}
	var steps errgroup.Group
	steps.SetLimit(stepsAtOnce)
	for i, one := range parts {
		if i == len(parts)-1 {
			send(one)
		} else {
			steps.Go(func() error { send(one); return nil })
		}
	}
	_ = steps.Wait() // none returns an error
}

// joined puts the results of a transaction's parts together.
type joined struct {
	results   []*pb.Result
	readBytes int
	// refusal is why some part was not judged. repeat is the first result of the transaction's request.
	// failure is that of the earliest call that has failed.
	refusal, repeat, failure *pb.Result
	// answers, unless it is nil, has the result of each part that succeeded.
	answers map[*part]*pb.Result
}

func newJoined(calls int) *joined {
	j := &joined{results: make([]*pb.Result, calls)}
	for i := range j.results {
		j.results[i] = emptySlot
	}
	return j
}

func (j *joined) add(from *part, result *pb.Result) {
	switch {
	case j.refusal != nil:
	case !operation.Final(result):
		j.refusal = asNotApplied(result)
	case result.Repeated:
		j.repeat = result
	case result.Code != pb.Code_CODE_OK:
		j.failure = operation.EarlierFailure(j.failure, result)
	default:
		if j.answers != nil {
			j.answers[from] = result
		}
		for i, one := range result.Results {
			if j.readBytes += len(one.Value); j.readBytes > operation.MaxTxnReadBytes && len(one.Value) > 0 {
				j.failure = operation.EarlierFailure(j.failure, operation.ReadsTooMuch(from.places[i]))
				return
			}
			j.results[from.places[i]] = one
		}
	}
}

// asNotApplied returns a step's refusal as the transaction's. Whatever came of the step, no decide has
// been sent, and what was said of the step's own number or address does not hold for the transaction's.
func asNotApplied(refusal *pb.Result) *pb.Result {
	switch {
	case operation.Elsewhere(refusal):
		return operation.Refusal(pb.Code_CODE_START_OVER, refusal.Message)
	case lacksRoom(refusal) || refusal.Code == pb.Code_CODE_BUSY:
		return refusal
	}
	return operation.Refusal(pb.Code_CODE_UNREACHABLE, refusal.Message)
}

func (j *joined) result() *pb.Result {
	for _, result := range []*pb.Result{j.refusal, j.repeat, j.failure} {
		if result != nil && result.Hint != nil && operation.Final(result) { // it is about to be logged
			result = result.CloneVT()
			result.Hint = nil
		}
		if result != nil {
			return result
		}
	}
	return &pb.Result{Results: j.results}
}
