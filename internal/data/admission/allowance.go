package admission

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const (
	// After a pause this long, a node supposes that the bucket has filled meanwhile.
	pauseTime = 250 * time.Millisecond
	// One operation is charged no more calls than the rate allows in this time, since a
	// client's cache may have answered any number before it heard of the limit.
	longestCharge = 2 * time.Second
)

// allowance is one node's side of a rate.
type allowance struct {
	pace
	// credit is the tokens that the node has, and below 0 what it owes, which may be up to spare.
	credit, spare float64
	// lease is added to credit at dueAt. Until then the node draws no more.
	lease float64
	dueAt time.Duration
	// wanted is what has been refused since the last draw.
	wanted  float64
	drawing bool
	sharers float64
	usedAt  time.Duration
	turns   turns

	// kept is the bucket while this node is the owner. standIn is this node's part of it,
	// for when the owner does not answer.
	kept, standIn bucket
}

func newAllowance(now time.Duration, p pace) *allowance {
	return &allowance{pace: p, spare: p.burst, sharers: 1, usedAt: now}
}

func (a *allowance) mature(now time.Duration) {
	if now >= a.dueAt {
		a.credit, a.lease = a.credit+a.lease, 0
	}
}

// admits reports whether there is a token. An operation that needs more leaves a debt.
func (a *allowance) admits(now time.Duration) bool {
	a.mature(now)
	if pause := now - max(a.usedAt, a.dueAt); pause > pauseTime {
		a.spare = min(a.burst, a.spare+a.rate*pause.Seconds())
		a.usedAt = now
	}
	return a.credit+a.spare >= 1
}

// overdrawn reports whether there is an allowance, with a debt of more than a burst.
func (a *allowance) overdrawn(now time.Duration) bool {
	return a != nil && !a.admits(now) && a.credit+a.spare < -a.burst
}

func (a *allowance) spend(now time.Duration, tokens float64) {
	a.credit, a.usedAt = a.credit-tokens, now
}

// refuse returns when to try again.
func (a *allowance) refuse(now time.Duration, tokens float64) time.Duration {
	a.wanted, a.usedAt = a.wanted+tokens, now
	earliest := max(now, a.dueAt) + timeFor(max(0, 1-a.credit-a.lease-a.spare), a.rate)
	return a.turns.take(now, earliest, timeFor(tokens*a.sharers, a.rate))
}

// pressing reports whether a draw should not wait for the next tick.
func (a *allowance) pressing() bool {
	return !a.drawing && a.lease == 0 && (a.wanted > 0 || -a.credit > a.spare/4)
}

// nextDraw returns nil if there is nothing to ask. Otherwise settle must follow.
func (a *allowance) nextDraw(now time.Duration) *peerpb.Draw {
	if a.mature(now); a.drawing || a.lease > 0 {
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
	a.mature(now)
}
