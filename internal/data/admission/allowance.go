package admission

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const (
	// A node that has not used a rate for pauseTime assumes that the bucket has been refilling
	// meanwhile.
	pauseTime = 250 * time.Millisecond
	// One operation is charged no more calls than the rate allows in this time, since a
	// client's cache may have answered any number before it heard of the limit.
	longestCharge = 2 * time.Second
)

// allowance is the tokens that one node may spend of a cluster-wide rate. A nil allowance stands for a
// rate that has no bound.
type allowance struct {
	pace
	// credit is the tokens that the node has. When it is negative, the node owes them to the bucket.
	// The node may owe up to spare.
	credit, spare float64
	// lease is the tokens that the bucket has granted for later. They are added to credit at dueAt,
	// and until then the node does not draw again.
	lease float64
	dueAt time.Duration
	// wanted is what has been refused since the last draw.
	wanted  float64
	drawing bool
	sharers float64
	usedAt  time.Duration
	retries retrySchedule

	// owned is the bucket itself, used while this node is its owner. fallback holds an equal part of
	// the rate, for when the owner does not answer.
	owned, fallback bucket
}

func newAllowance(now time.Duration, p pace) *allowance {
	return &allowance{pace: p, spare: p.burst, sharers: 1, usedAt: now}
}

func (a *allowance) collectLease(now time.Duration) {
	if now >= a.dueAt {
		a.credit, a.lease = a.credit+a.lease, 0
	}
}

// admits reports whether there is a token. An operation that needs more leaves a debt.
func (a *allowance) admits(now time.Duration) bool {
	a.collectLease(now)
	if pause := now - max(a.usedAt, a.dueAt); pause > pauseTime {
		a.spare = min(a.burst, a.spare+a.rate*pause.Seconds())
		a.usedAt = now
	}
	return a.credit+a.spare >= 1
}

// overdrawn reports whether the node owes more than a burst beyond what it may.
func (a *allowance) overdrawn(now time.Duration) bool {
	return a != nil && !a.admits(now) && a.credit+a.spare < -a.burst
}

// lacks reports whether there is an allowance, with fewer tokens than these.
func (a *allowance) lacks(now time.Duration, tokens float64) bool {
	return a != nil && (!a.admits(now) || a.credit+a.spare < tokens)
}

func (a *allowance) spend(now time.Duration, tokens float64) {
	a.credit, a.usedAt = a.credit-tokens, now
}

// refuse notes that an operation lacked tokens, and returns how long it should wait before it tries
// again.
func (a *allowance) refuse(now time.Duration, tokens float64) time.Duration {
	a.wanted, a.usedAt = a.wanted+tokens, now
	earliest := max(now, a.dueAt) + timeFor(max(0, 1-a.credit-a.lease-a.spare), a.rate)
	return a.retries.take(now, earliest, timeFor(tokens*a.sharers, a.rate), usualHorizon)
}

// urgent reports whether a draw should not wait for the next tick.
func (a *allowance) urgent() bool {
	return a != nil && !a.drawing && a.lease == 0 && (a.wanted > 0 || -a.credit > a.spare/4)
}

// nextDraw returns what to ask of the bucket, or nil if there is nothing to ask. The caller must pass
// the answer to settle.
func (a *allowance) nextDraw(now time.Duration) *peerpb.Draw {
	if a == nil || a.drawing {
		return nil
	}
	if a.collectLease(now); a.lease > 0 {
		return nil
	}
	owed, wanted := max(0, -a.credit), max(0, a.wanted-max(0, a.credit))
	if a.wanted = 0; owed == 0 && wanted == 0 {
		return nil
	}
	a.drawing = true
	return &peerpb.Draw{Owed: owed, Wanted: wanted}
}

func (a *allowance) settle(now time.Duration, d *peerpb.Draw, share *peerpb.Share) {
	a.drawing, a.lease, a.dueAt = false, d.Owed+share.Granted, now+time.Duration(share.Wait)
	a.spare, a.sharers = share.Spare, max(1, float64(share.Sharers))
	a.collectLease(now)
}
