package workload

import (
	"sync/atomic"
	"time"
)

const (
	// A caller pauses after a failure, so that it does not spin on a store that fails at once.
	pauseAfterError = 10 * time.Millisecond
	// A sleeping caller wakes this often to see whether the run is over.
	longestSleep = 50 * time.Millisecond
)

// team is a group of callers that perform the same action. If rate is above 0, they share that many
// operations a second between them.
type team struct {
	callers int
	rate    float64
	next    action
	// In an open loop, scheduled counts the operations that callers are waiting to send or have sent,
	// and sent those that they have sent.
	scheduled, sent atomic.Int64
}

// loop makes a caller's calls one after another or, if its team has a rate, as they fall due.
func (r *Run) loop(c *caller, t *team) {
	if t.rate > 0 {
		r.openLoop(c, t)
		return
	}
	for c.due = time.Since(r.start); !r.over.Load(); {
		c.due = r.perform(c, t.next)
	}
}

func (r *Run) openLoop(c *caller, t *team) {
	for {
		due := float64(t.scheduled.Add(1)-1) / t.rate * float64(time.Second)
		if due >= float64(r.options.Duration) {
			return
		}
		if c.due = time.Duration(due); !r.sleepUntil(c.due) {
			return
		}
		t.sent.Add(1)
		r.perform(c, t.next)
	}
}

func (r *Run) sideLoop(c *caller, op action, interval time.Duration) {
	for r.sleepUntil(c.due) {
		c.due = max(r.perform(c, op), c.due+interval)
	}
}

// perform does and logs one operation, and returns when the caller was free again.
func (r *Run) perform(c *caller, op action) time.Duration {
	if err := op(c); err != nil {
		c.log.failure(err)
		if c.bystander {
			c.apart.failure(err)
		}
		time.Sleep(pauseAfterError)
		return time.Since(r.start)
	}
	now := time.Since(r.start)
	c.log.success(now - c.due)
	if c.bystander {
		c.apart.success(now - c.due)
	}
	return now
}

// sleepUntil reports false if the run ends first.
func (r *Run) sleepUntil(due time.Duration) bool {
	for !r.over.Load() {
		wait := due - time.Since(r.start)
		if wait <= 0 {
			return true
		}
		time.Sleep(min(wait, longestSleep))
	}
	return false
}
