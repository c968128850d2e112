// Package txn coordinates transactions, and finishes those whose coordinators have gone.
// docs/internals/transactions.md explains the protocol.
//
// To a transaction's sender, all that a coordinator does is one attempt at a numbered write. The sender
// retries it like any other, perhaps at another node, and the decider's deduplication table makes that
// safe. So a coordinator keeps nothing that matters if it dies.
package txn

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// After retryTime, or half the time that the sender has left, a coordinator repeats neither an attempt nor
	// a step. It passes the refusal on, and the sender retries. That is before the sender would give it up as
	// slow, so a sender that runs out of time knows why.
	retryTime = time.Second
	// stepTimeout bounds the wait for one round of steps.
	stepTimeout = 5 * time.Second
	maxBackoff  = 50 * time.Millisecond
)

// The moments at which tests stop a node.
const (
	afterPrepare = "txn/prepared"
	afterDecide  = "txn/decided"
	afterResolve = "txn/resolved"
)

// CrashPoints returns all that Config.Reached may be told of.
func CrashPoints() []string { return []string{afterPrepare, afterDecide, afterResolve} }

var closing = operation.Refusal(pb.Code_CODE_UNREACHABLE, "the node is stopping")

// Config is the node that a coordinator works for.
type Config struct {
	Host   *partition.Host
	Router *route.Router
	// Attempt sends an operation once, under the number that it has.
	Attempt route.Attempt
	Clock   *clock.Clock
	// Reached is told of each crash point. Only tests set it.
	Reached func(point string)
}

// Counts is what a node has done since it started.
type Counts struct {
	// OnePartition and Across count the transactions that it saw decided, and Unlogged those that only
	// read and needed no intents.
	OnePartition, Across, Unlogged atomic.Uint64
	// Retries counts the attempts and readings that had to start over.
	Retries atomic.Uint64
	// Aborts counts the attempts that it asked deciders to abort for a waiting write.
	Aborts atomic.Uint64
	// Recovered counts the attempts that it finished in place of their coordinators.
	Recovered atomic.Uint64
}

// node is what the parts of a coordinator share.
type node struct {
	Config
	counts Counts
	tasks  *syncx.Tasks
}

// Coordinator carries out the transactions that its node receives. It is safe for concurrent use.
type Coordinator struct {
	*node
	finisher *finisher
}

// New returns a coordinator, and makes it the host's way to deciders.
func New(config Config) *Coordinator {
	if config.Reached == nil {
		config.Reached = func(string) {}
	}
	n := &node{Config: config, tasks: syncx.NewTasks()}
	c := &Coordinator{node: n, finisher: newFinisher(n)}
	config.Host.SetDeciders(c.finisher)
	return c
}

// Start begins to look for abandoned attempts. The router must be able to send by then.
func (c *Coordinator) Start() { c.tasks.Spawn(c.finisher.recoverAbandoned) }

// Close stops all work. Other nodes finish what is left.
func (c *Coordinator) Close() { c.tasks.Close() }

// Counts returns the coordinator's counts.
func (c *Coordinator) Counts() *Counts { return &c.counts }

// Coordinate carries out a transaction that has been checked and, if it writes, numbered. It does not
// change it. It calls done once, perhaps before it returns, with a result that may be shared.
func (c *Coordinator) Coordinate(op *peerpb.Op, done func(*pb.Result)) {
	inBackground := func(work func() *pb.Result) {
		if !c.tasks.Spawn(func() { done(work()) }) {
			done(closing)
		}
	}
	p := newPlan(c.Router.Directory(), op)
	if !operation.IsWrite(op) || op.UnlessRepeat != nil || p.unlocated != "" || len(p.others) > 0 {
		inBackground(func() *pb.Result { return c.run(p) })
		return
	}
	// One partition has all the keys, so nearly always no goroutine is needed.
	c.Attempt(p.decide(nil), func(result *pb.Result) {
		switch {
		case result.Code == pb.Code_CODE_START_OVER:
			inBackground(func() *pb.Result { return c.run(newPlan(c.Router.Directory(), op)) })
		case lacksRoom(result) && p.request != nil:
			inBackground(func() *pb.Result {
				if first := c.unlessRepeat(p, result); first.Code != pb.Code_CODE_START_OVER {
					return first
				}
				return c.run(newPlan(c.Router.Directory(), op))
			})
		default:
			done(counted(&c.counts.OnePartition, result))
		}
	})
}

func counted(counter *atomic.Uint64, result *pb.Result) *pb.Result {
	if operation.Final(result) && !result.Repeated {
		counter.Add(1)
	}
	return result
}

// run makes attempts until one gives something for the sender to act on.
func (c *Coordinator) run(p *plan) *pb.Result {
	op, lastRetry := p.op, time.Now().Add(c.retryTimeOf(p.op))
	ctx := route.WithLastRetry(c.tasks.Context(), lastRetry)
	for tries := 0; ; tries++ {
		var result *pb.Result
		unlogged := !operation.IsWrite(op) && tries < unloggedTries
		switch {
		case p.unlocated != "":
			result = c.locate(p)
		case op.UnlessRepeat != nil:
			result = c.unlessRepeat(p, op.UnlessRepeat)
		case unlogged:
			result = counted(&c.counts.Unlogged, c.readUnlogged(ctx, p))
		case !operation.IsWrite(op):
			result = c.readUnderIntents(ctx, p)
		default:
			if result = c.commit(ctx, p); lacksRoom(result) {
				result = c.unlessRepeat(p, result)
			}
		}
		if result.Code != pb.Code_CODE_START_OVER {
			return result
		}
		if p.unlocated == "" {
			c.counts.Retries.Add(1)
		}
		if tries > 0 {
			c.Router.Refresh()
		}
		overdue := op.Deadline != 0 && c.Clock.Now().UnixNano() > op.Deadline
		// However slow its readings were, a transaction that only reads gets as far as taking intents.
		if overdue || !unlogged && time.Now().After(lastRetry) || !syncx.Sleep(c.tasks.Context(), backoff(tries)) {
			return operation.Refusal(pb.Code_CODE_BUSY, result.Message)
		}
		p = newPlan(c.Router.Directory(), op)
	}
}

func (c *Coordinator) retryTimeOf(op *peerpb.Op) time.Duration {
	if op.Deadline == 0 {
		return retryTime
	}
	return min(retryTime, time.Unix(0, op.Deadline).Sub(c.Clock.Now())/2)
}

func backoff(tries int) time.Duration {
	return rand.N(min(500*time.Microsecond<<min(tries, 10), maxBackoff))
}

var located = operation.Refusal(pb.Code_CODE_START_OVER, "the partitions of the transaction's keys were being looked for")

// locate waits until the router knows the partition that a plan lacked.
func (c *Coordinator) locate(p *plan) *pb.Result {
	ctx, cancel := context.WithTimeout(c.tasks.Context(), retryTime)
	defer cancel()
	if _, err := c.Router.Locate(ctx, p.unlocated); err != nil {
		return operation.Refusal(pb.Code_CODE_UNREACHABLE, "a key's partition could not be reached")
	}
	return located
}

func lacksRoom(result *pb.Result) bool {
	return result.Code == pb.Code_CODE_THROTTLED || result.Code == pb.Code_CODE_DISK_FULL
}

// unlessRepeat returns a refusal for want of room, unless the transaction repeats a request. "Not applied"
// must not hide that the first one was.
func (c *Coordinator) unlessRepeat(p *plan, refusal *pb.Result) *pb.Result {
	if p.request == nil {
		return refusal
	}
	ctx, cancel := context.WithTimeout(c.tasks.Context(), stepTimeout)
	defer cancel()
	op := stepAt(p.request.Address, &peerpb.TxnStep{Kind: peerpb.TxnStep_KIND_RECALL, Request: p.request})
	op.RequestId, op.UnlessRepeat = p.request.Id, refusal // the leader logs it only if it may be remembered
	switch result := c.Router.DoAt(ctx, op); {
	case result.Repeated || result.Code == pb.Code_CODE_START_OVER:
		return result
	case result.Code == pb.Code_CODE_OK || lacksRoom(result):
		return refusal
	default:
		return operation.Refusal(pb.Code_CODE_UNREACHABLE, result.Message)
	}
}
