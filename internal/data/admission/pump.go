package admission

import (
	"time"
)

const tickInterval = 250 * time.Millisecond

// pump is the goroutine that lets waiting operations go ahead as room appears. It also runs the ticks.
func (a *Admitter) pump() {
	defer a.refuseAll()
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for tickedAt := a.uptime(); ; a.tell(a.advance()) {
		select {
		case <-a.ctx.Done():
			return
		case <-a.roomMade:
		case <-ticker.C:
			if elapsed := a.uptime() - tickedAt; elapsed > tickInterval/2 { // after a stall, two can come at once
				tickedAt += elapsed
				a.tick(tickedAt, elapsed)
			}
		}
	}
}

// advance returns the operations that have stopped waiting, admitted or refused.
func (a *Admitter) advance() (decided []*waiter) {
	now, clusterTime := a.uptime(), a.config.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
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
	return decided
}

func (a *Admitter) tick(now, elapsed time.Duration) {
	a.tickLimits(elapsed)
	cpuWait := (3*time.Duration(a.cpuWait.Load()) + a.config.CPUWait()) / 4
	a.config.Shortage.Set(cpuWait > shortWait)
	if a.cpuWait.Store(int64(cpuWait)); cpuWait > shortWait && Mode(a.mode.Load()) == On {
		a.stalls.shortAt.Store(int64(now))
	}
	took := a.sampler.take()

	a.mu.Lock()
	defer a.mu.Unlock()
	a.batches.tick(elapsed)
	a.window.Store(int64(a.sizer.resize(work(a.window.Load()), elapsed, took, a.backlog.tick(now, elapsed))))
}

func (a *Admitter) refuseAll() {
	var decided []*waiter
	a.mu.Lock()
	a.closed = true
	for a.backlog.count > 0 {
		w := a.backlog.pop()
		w.refusal, decided = stopping, append(decided, w)
	}
	a.mu.Unlock()
	a.tell(decided)
}
