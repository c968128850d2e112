package txn

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// Each leader looks every lookInterval for what attempts that began abandonedAge ago have left.
	lookInterval = time.Second
	abandonedAge = 5 * time.Second
	// A node asks deciders about at most maxSettling attempts at once.
	maxSettling = 1024
	// Nobody waits for a decision to be dropped, so those steps are forgetRest apart, and large.
	forgetRest = 50 * time.Millisecond
)

// finisher ends attempts: it resolves their intents, and then has their decisions dropped. It works in
// the background and gives up easily, since whatever is left is found again by recoverAbandoned.
type finisher struct {
	*node
	resolves, forgets *batcher

	mu sync.Mutex
	// settling has the attempts whose deciders are being asked.
	settling map[operation.AttemptID]bool
}

func newFinisher(n *node) *finisher {
	return &finisher{
		node: n, settling: map[operation.AttemptID]bool{},
		resolves: newBatcher(n, peerpb.TxnStep_KIND_RESOLVE, 0), forgets: newBatcher(n, peerpb.TxnStep_KIND_FORGET, forgetRest),
	}
}

// rollBack removes the intents of an attempt that is known never to commit.
func (f *finisher) rollBack(attempt *peerpb.Attempt, intents []keyspace.Address) {
	f.finish(attempt, intents, &peerpb.Decision{Outcome: peerpb.Decision_OUTCOME_ABORTED}, false)
}

// finish resolves some intents as their attempt's decision says. If they are all that it has, the
// decision is dropped afterwards.
func (f *finisher) finish(attempt *peerpb.Attempt, intents []keyspace.Address, decision *peerpb.Decision, all bool) {
	var resolved func()
	if all && decision.Outcome != peerpb.Decision_OUTCOME_ABORTED {
		var left atomic.Int64
		left.Store(int64(len(intents)))
		resolved = func() {
			if left.Add(-1) == 0 {
				f.Reached(afterResolve)
				f.forget(attempt)
			}
		}
	}
	endings := make([]ending, len(intents))
	for i, address := range intents {
		endings[i] = ending{Ending: &peerpb.Ending{Address: []byte(address), Attempt: attempt.Id, Commit: decision.Outcome == peerpb.Decision_OUTCOME_COMMITTED}, done: resolved}
		if string(address) == string(attempt.Request) {
			endings[i].Result = decision.Result
		}
	}
	f.resolves.add(endings...)
}

func (f *finisher) forget(attempt *peerpb.Attempt) {
	f.forgets.add(ending{Ending: &peerpb.Ending{Address: attempt.Decider, Attempt: attempt.Id}})
}

// settle has the decider abort an attempt unless it has a decision, and then finishes it.
func (f *finisher) settle(attempt *peerpb.Attempt, intents []keyspace.Address, all bool) (begun bool) {
	id := operation.AttemptID(attempt.Id)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.settling[id] || len(f.settling) >= maxSettling {
		return false
	}
	f.settling[id] = true
	return f.tasks.Spawn(func() {
		ctx, cancel := context.WithTimeout(f.tasks.Context(), stepTimeout)
		defer cancel()
		if decision, err := f.ask(ctx, peerpb.TxnStep_KIND_ABORT, attempt); err == nil {
			f.finish(attempt, intents, decision, all)
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.settling, id)
	})
}

func (f *finisher) ask(ctx context.Context, kind peerpb.TxnStep_Kind, attempt *peerpb.Attempt) (*peerpb.Decision, error) {
	result := f.Router.DoAt(ctx, stepAt(attempt.Decider, &peerpb.TxnStep{Kind: kind, Attempt: attempt}))
	if err := route.Err(result); err != nil {
		return nil, err
	}
	decision := new(peerpb.Decision)
	return decision, decision.UnmarshalVT(result.Value)
}

// Committed implements partition.Deciders.
func (f *finisher) Committed(ctx context.Context, attempt *peerpb.Attempt) (bool, error) {
	decision, err := f.ask(ctx, peerpb.TxnStep_KIND_LOOKUP, attempt)
	return decision.GetOutcome() == peerpb.Decision_OUTCOME_COMMITTED, err
}

// Abort implements partition.Deciders.
func (f *finisher) Abort(attempt *peerpb.Attempt, intents []keyspace.Address, quiet bool) {
	switch {
	case !f.settle(attempt, intents, false):
	case quiet:
		f.counts.Recovered.Add(1)
	default:
		f.counts.Aborts.Add(1)
	}
}

// recoverAbandoned finishes the old attempts that this node's leaders have rows of, until the node stops.
func (f *finisher) recoverAbandoned() {
	for syncx.AwaitBeat(f.tasks.Context(), lookInterval) {
		holds, decisions := f.Host.Abandoned(abandonedAge)
		for _, hold := range holds {
			f.Abort(hold.Attempt, hold.Intents, true)
		}
		for _, decision := range decisions {
			if decision.Outcome == peerpb.Decision_OUTCOME_ABORTED {
				f.forget(decision.Attempt)
			} else {
				f.counts.Recovered.Add(1)
				f.finish(decision.Attempt, slicex.Texts[keyspace.Address](decision.Intents), decision, true)
			}
		}
	}
}
