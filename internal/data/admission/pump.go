package admission

import (
	"slices"
	"time"
)

const tickInterval = 250 * time.Millisecond

// pump is the goroutine that lets waiting operations go ahead as room appears. It also runs the ticks.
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

// advance returns the operations that have stopped waiting, admitted or refused. It also reports
// whether a throttle still holds any.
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
	// anyQueued is set before the window is checked, so that an operation that leaves after the check
	// wakes the pump.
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
	a.backlog.anyWaited = a.backlog.anyWaited || a.backlog.count > 0
	a.anyQueued.Store(a.backlog.count > 0)
	return decided, anyHeld
}

func (a *Admitter) tick(now, elapsed time.Duration) {
	a.tickLimits(elapsed)
	samples, took := a.sampler.take(elapsed)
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

// enforce replaces the throttles with one for each verdict. The operations that an ended throttle held
// join the queue.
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
