package admission

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/wire"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const tickInterval = 250 * time.Millisecond

var (
	// Expired is the result of an operation that nobody waits for any more.
	Expired  = wire.Refusal(pb.Code_CODE_EXPIRED, "the deadline passed before the operation's turn came")
	stopping = wire.Refusal(pb.Code_CODE_UNREACHABLE, "the node is stopping")
)

// Overdue reports whether an operation's deadline has passed, by the cluster's time.
func Overdue(op *pb.Op, now time.Time) bool { return op.Deadline != 0 && now.UnixNano() > op.Deadline }

type waiter struct {
	Request
	pass Pass
	// refusal is set before then is called, unless the operation goes ahead.
	refusal *pb.Result
	then    func(Pass, *pb.Result)
}

func (w *waiter) calls() int { return 1 + int(w.Op.Absorbed) }

// Wait calls then exactly once, and perhaps before it returns: with a refusal, or with none
// when the operation may go ahead. then must not block.
func (a *Admitter) Wait(r Request, pass Pass, then func(Pass, *pb.Result)) {
	w, now := &waiter{Request: r, pass: pass, then: then}, a.uptime()
	a.mu.Lock()
	decided := a.place(now, w)
	a.anyQueued.Store(a.backlog.count > 0)
	a.mu.Unlock()
	a.tell(decided)
}

// place puts an operation where it waits, and returns those that wait no more.
func (a *Admitter) place(now time.Duration, w *waiter) (decided []*waiter) {
	t := a.throttleOf(w.Request)
	if w.refusal = a.turnAway(now, t, w.Request, w.calls()); w.refusal != nil {
		return []*waiter{w}
	}
	switch {
	case t != nil && t.hold(now, w):
		if t.held.count == 1 {
			signal(a.roomMade)
		}
		return nil
	case a.backlog.apart(w.Request) && a.underWay.Load() < a.window.Load()*5/4:
		a.goAhead(now, w) // some room is kept for those who are not the cause
		return []*waiter{w}
	}
	a.backlog.add(now, w)
	a.backlog.pent = a.backlog.pent || a.underWay.Load() >= a.window.Load()
	signal(a.roomMade) // the last operation under way may have left since Enter looked
	return a.trim(now, nil)
}

// turnAway refuses calls that would add to a queue that their like have filled.
func (a *Admitter) turnAway(now time.Duration, t *throttle, r Request, calls int) *pb.Result {
	switch {
	case a.closed:
		return stopping
	case t == nil:
	case t.full(now) && (!r.Batched || t.held.count > leastQueued) || t.held.bytes > a.config.QueueBytes/maxThrottles:
		return t.refuse(now, calls, workOf(r.Op))
	default:
		return nil
	}
	if !r.Batched && a.backlog.fullness(now) >= 1 {
		if scope, crowds := a.backlog.crowds(r); crowds {
			return a.backlog.refuse(now, scope, calls)
		}
	}
	return nil
}

// trim keeps the queue within its bounds, at the cost of whatever has the most in it.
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

// tell is called without mu.
func (a *Admitter) tell(decided []*waiter) {
	for _, w := range decided {
		if w.refusal != nil {
			a.conclude(w.pass.limits, w.Request, w.refusal)
		}
		w.then(w.pass, w.refusal)
	}
}

// pump lets operations go as there is room for them, and keeps the time.
func (a *Admitter) pump() {
	defer a.refuseAll()
	ticker, release := time.NewTicker(tickInterval), time.NewTimer(releaseInterval)
	defer ticker.Stop()
	for tickedAt, releasing := a.uptime(), true; ; {
		due := false
		select {
		case <-a.ctx.Done():
			return
		case <-a.roomMade:
		case <-release.C:
			due, releasing = true, false
		case <-ticker.C:
			if elapsed := a.uptime() - tickedAt; elapsed > tickInterval/2 { // after a stall, two can come at once
				tickedAt += elapsed
				a.tick(tickedAt, elapsed)
			}
		}
		decided, anyHeld := a.advance(due)
		if anyHeld && !releasing {
			releasing = true
			release.Reset(releaseInterval)
		}
		a.tell(decided)
	}
}

// advance returns the operations that wait no more, and whether a throttle holds any.
func (a *Admitter) advance(releaseDue bool) (decided []*waiter, anyHeld bool) {
	now, clusterTime := a.uptime(), a.config.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range *a.throttles.Load() {
		if releaseDue {
			t.release(now, func(w *waiter) { a.backlog.add(now, w) })
		}
		anyHeld = anyHeld || t.held.count > 0
	}
	// This comes before the look at the window, so that whatever leaves later wakes the pump.
	a.anyQueued.Store(a.backlog.count > 0)
	for a.backlog.count > 0 && a.underWay.Load() < a.window.Load() {
		w := a.backlog.next()
		if Overdue(w.Op, clusterTime) {
			w.refusal = Expired
		} else {
			a.goAhead(now, w)
		}
		decided = append(decided, w)
	}
	decided = a.trim(now, decided)
	a.backlog.pent = a.backlog.pent || a.backlog.count > 0
	a.anyQueued.Store(a.backlog.count > 0)
	return decided, anyHeld
}

func (a *Admitter) tick(now, elapsed time.Duration) {
	a.tickLimits(elapsed)
	samples, took := a.census.take(elapsed)
	seen := observation{elapsed: elapsed, cpuWait: a.config.CPUWait(), samples: samples, usage: map[Scope]throttleUsage{}}
	a.cpuWait.Store((3*a.cpuWait.Load() + int64(seen.cpuWait)) / 4)

	a.mu.Lock()
	defer a.mu.Unlock()
	a.batches.tick(elapsed)
	seen.queued, seen.isolated = a.backlog.tick(now, elapsed), a.isolated
	a.window.Store(int64(a.sizer.resize(work(a.window.Load()), elapsed, took, seen.queued)))
	for _, t := range *a.throttles.Load() {
		seen.usage[t.scope] = t.tick(elapsed)
	}
	var verdicts []*verdict
	switch Mode(a.mode.Load()) {
	case Off:
		a.governor = governor{}
	case Observe:
		a.governor.observe(now, seen)
	case On:
		a.governor.step(now, seen)
		if verdicts = a.governor.verdicts; a.governor.short() {
			a.stalls.shortAt.Store(int64(now))
		}
	}
	a.enforce(now, verdicts)
}

// enforce makes the throttles those of some verdicts.
func (a *Admitter) enforce(now time.Duration, verdicts []*verdict) {
	var next []*throttle
	for _, t := range *a.throttles.Load() {
		if slices.Contains(verdicts, t.verdict) {
			next = append(next, t)
			continue
		}
		for t.held.count > 0 {
			a.backlog.add(now, t.held.pop())
		}
	}
	for _, v := range verdicts {
		if !slices.ContainsFunc(next, func(t *throttle) bool { return t.verdict == v }) {
			next = append(next, newThrottle(now, v))
		}
	}
	a.throttles.Store(&next)
}

func (a *Admitter) refuseAll() {
	var decided []*waiter
	a.mu.Lock()
	a.closed = true
	for a.enforce(a.uptime(), nil); a.backlog.count > 0; {
		w := a.backlog.pop()
		w.refusal, decided = stopping, append(decided, w)
	}
	a.mu.Unlock()
	a.tell(decided)
}
