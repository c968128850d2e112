package admission

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var (
	// Expired is the result of an operation that nobody waits for any more.
	Expired  = operation.Refusal(pb.Code_CODE_EXPIRED, "the deadline passed before the operation's turn came")
	stopping = operation.Refusal(pb.Code_CODE_UNREACHABLE, "the node is stopping")
)

// Overdue reports whether an operation's deadline has passed, by the cluster's time.
func Overdue(op *peerpb.Op, now time.Time) bool {
	return op.Deadline != 0 && now.UnixNano() > op.Deadline
}

type waiter struct {
	Request
	pass Pass
	// refusal is set before then is called, unless the operation goes ahead.
	refusal *pb.Result
	then    func(Pass, *pb.Result)
}

func (w *waiter) calls() int { return 1 + int(w.Op.Absorbed) }

// Wait queues an operation. It calls then exactly once, perhaps before it returns. The refusal that it
// passes is nil if the operation may go ahead. then must not block.
func (a *Admitter) Wait(r Request, pass Pass, then func(Pass, *pb.Result)) {
	w, now := &waiter{Request: r, pass: pass, then: then}, a.uptime()
	a.mu.Lock()
	decided := a.place(now, w)
	a.anyQueued.Store(a.backlog.count > 0)
	a.mu.Unlock()
	a.tell(decided)
}

// place queues an operation. It returns the operations that have stopped waiting, which may include
// this one.
func (a *Admitter) place(now time.Duration, w *waiter) (decided []*waiter) {
	if w.refusal = a.turnAway(now, w.Request, w.calls()); w.refusal != nil {
		return []*waiter{w}
	}
	if a.backlog.apart(w.Request) && a.underWay.Load() < a.window.Load()*5/4 {
		a.goAhead(now, w) // some room is kept for those who are not the cause
		return []*waiter{w}
	}
	a.backlog.add(now, w)
	a.backlog.anyWaited = a.backlog.anyWaited || a.underWay.Load() >= a.window.Load()
	signal(a.roomMade) // the last operation under way may have left since Enter looked
	return a.trim(now, nil)
}

// turnAway refuses calls whose own tenant, caller or key has filled the queue.
func (a *Admitter) turnAway(now time.Duration, r Request, calls int) *pb.Result {
	if a.closed {
		return stopping
	}
	if !r.Batched && a.backlog.fullness(now) >= 1 {
		if scope, crowds := a.backlog.crowds(r); crowds {
			return a.backlog.refuse(now, scope, calls)
		}
	}
	return nil
}

// trim keeps the queue within its bounds, by refusing operations of the flow that has the most in it.
func (a *Admitter) trim(now time.Duration, decided []*waiter) []*waiter {
	for b := &a.backlog; b.count > 1 && (b.bytes > a.config.QueueBytes || b.fullness(now) > 2); {
		w, scope := b.evict()
		w.refusal = b.refuse(now, scope, w.calls())
		decided = append(decided, w)
	}
	return decided
}

func (a *Admitter) goAhead(now time.Duration, w *waiter) {
	if a.underWay.Add(int64(w.pass.work)); w.pass.since != 0 {
		w.pass.since = now
	}
}

// tell gives each waiter its outcome. The caller must not hold mu.
func (a *Admitter) tell(decided []*waiter) {
	for _, w := range decided {
		if w.refusal != nil {
			a.conclude(w.pass.limits, w.Request, w.refusal)
		}
		w.then(w.pass, w.refusal)
	}
}
