// Package lockqueue decides which of the writes that wait for the intents of transactions go next, and
// which attempts to abort for them. It does no I/O, takes no lock and reads no clock.
//
// The rule is wound-wait: an older write has a younger holder aborted, and a younger one waits. A write
// also keeps younger ones from taking its keys. So every wait is for something older or is ended by an
// abort, and no cycle of waits can last.
package lockqueue

import (
	"cmp"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const (
	maxKeys = 1 << 15
	// A holder that blocks an older write gets woundAfter to end by itself.
	woundAfter = 10 * time.Millisecond
	// Any holder is aborted after quietAfter, since its coordinator may have died. One whose transaction
	// has been retried gets as much longer as that has taken, up to longestGrace, so that it can still
	// commit on a very slow cluster.
	quietAfter   = time.Second
	longestGrace = 4 * time.Second
	// An abort that has not freed the key is asked for again after abortInterval.
	abortInterval = 500 * time.Millisecond
)

// Age orders writes and attempts. The lowest is the oldest.
type Age struct {
	Stamp   int64
	Attempt operation.AttemptID
}

// AgeOf returns an attempt's age, which is that of its transaction.
func AgeOf(a *peerpb.Attempt) Age { return Age{a.Stamp, operation.AttemptID(a.Id)} }

func (a Age) compare(b Age) int {
	return cmp.Or(cmp.Compare(a.Stamp, b.Stamp), cmp.Compare(a.Attempt, b.Attempt))
}

// Write is what the queue needs to know of a write.
type Write struct {
	Keys []keyspace.Address
	Age  Age
	// Locks is set if it will lay intents. No other write waits for anything but an intent, so a hot key
	// is not held up by a transaction that is waiting for a different key.
	Locks bool
	// Deadline is when its sender stops waiting, or 0. It must not go ahead after that: being old, it would
	// be the first to get its keys, and its intents would hold them with nobody left to end them.
	Deadline time.Duration
}

// Waiter is a write in the queue.
type Waiter[R any] struct {
	Write
	Request R
	// Since is when it began to wait.
	Since time.Duration
	// Waited is for how long it has been kept back, and BlockedAt is the last key that did so, if any has.
	Waited    time.Duration
	BlockedAt keyspace.Address
	// out is set from when a plan names the write until the caller says what came of it.
	out, removed bool
}

// WaitAgain takes back a write that was ready, but has met another intent.
func (w *Waiter[R]) WaitAgain() { w.out = false }

// Queue holds requests of type R. The zero value is empty.
type Queue[R any] struct {
	// waiters is in order of age.
	waiters []*Waiter[R]
	// wanted counts the waiters of each key, and keys is the sum of those counts.
	wanted map[keyspace.Address]int
	keys   int
	// holders has the attempts that have blocked a write, and still held its key at the last Advance.
	holders map[operation.AttemptID]holder
}

type holder struct {
	key                    keyspace.Address
	blocksSince, nextAbort time.Duration
}

// Plan is what the caller of Advance is to do. It later calls Remove or WaitAgain for each waiter.
type Plan[R any] struct {
	Ready, Overdue []*Waiter[R]
	Aborts         map[operation.AttemptID]*Abort
}

// Abort is an attempt that is to be aborted.
type Abort struct {
	Attempt *peerpb.Attempt
	// Keys are those at which it blocks writes.
	Keys []keyspace.Address
	// Quiet is set if it has held them for so long that its coordinator may have died.
	Quiet bool
}

// Add reports false if the queue is full.
func (q *Queue[R]) Add(write Write, request R, now time.Duration) bool {
	if q.keys > 0 && q.keys+len(write.Keys) > maxKeys {
		return false
	}
	if q.wanted == nil {
		q.wanted = map[keyspace.Address]int{}
	}
	for _, key := range write.Keys {
		q.wanted[key]++
	}
	q.keys += len(write.Keys)
	at, _ := slices.BinarySearchFunc(q.waiters, write.Age, func(w *Waiter[R], age Age) int { return cmp.Or(w.Age.compare(age), -1) })
	q.waiters = slices.Insert(q.waiters, at, &Waiter[R]{Write: write, Request: request, Since: now})
	return true
}

// Remove takes out a write that has its result.
func (q *Queue[R]) Remove(w *Waiter[R]) {
	for _, key := range w.Keys {
		if q.wanted[key]--; q.wanted[key] == 0 {
			delete(q.wanted, key)
		}
	}
	w.removed, q.keys = true, q.keys-len(w.Keys)
}

// Empty reports whether the last Advance left no write.
func (q *Queue[R]) Empty() bool { return len(q.waiters) == 0 }

// Wants reports whether any of some keys is needed by a waiting write.
func (q *Queue[R]) Wants(keys []keyspace.Address) bool {
	return slices.ContainsFunc(keys, func(key keyspace.Address) bool { return q.wanted[key] > 0 })
}

// Advance goes through the writes from the oldest. holderOf returns the attempt that has an intent on a
// key, or nil. A write is overdue at its deadline, or if it is not ready once it has waited for limit.
func (q *Queue[R]) Advance(now, limit time.Duration, holderOf func(keyspace.Address) *peerpb.Attempt) (plan Plan[R]) {
	q.waiters = slices.DeleteFunc(q.waiters, func(w *Waiter[R]) bool { return w.removed })
	blockers := blockers{now: now, before: q.holders, holders: map[operation.AttemptID]holder{}}
	claimed := map[keyspace.Address]bool{}
	var locking []*Waiter[R]
	for _, w := range q.waiters {
		ready := !w.out
		if ready {
			w.Waited = now - w.Since
		}
		if ready && w.Deadline != 0 && now >= w.Deadline {
			w.out, plan.Overdue = true, append(plan.Overdue, w)
			continue
		}
		for _, key := range w.Keys {
			if attempt := holderOf(key); attempt != nil && !w.out && AgeOf(attempt) != w.Age {
				ready, w.BlockedAt = false, key
				blockers.add(attempt, key, w.Age)
			}
			if ready && w.Locks && claimed[key] {
				ready, w.BlockedAt = false, key
			}
		}
		overdue := !w.out && (limit == 0 || !ready && now-w.Since >= limit)
		switch {
		case overdue:
			w.out, plan.Overdue = true, append(plan.Overdue, w)
			continue
		case ready && !w.Locks: // it goes ahead of all that lay intents, so it needs no claim
			w.out, plan.Ready = true, append(plan.Ready, w)
			continue
		case ready:
			w.out, locking = true, append(locking, w)
		}
		for _, key := range w.Keys {
			claimed[key] = true
		}
	}
	blockers.keepHolding(holderOf)
	q.holders, plan.Ready, plan.Aborts = blockers.holders, append(plan.Ready, locking...), blockers.aborts
	return plan
}

// blockers gathers the attempts that block writes during one Advance.
type blockers struct {
	now             time.Duration
	before, holders map[operation.AttemptID]holder
	aborts          map[operation.AttemptID]*Abort
}

func (b *blockers) add(attempt *peerpb.Attempt, key keyspace.Address, waiter Age) {
	id := operation.AttemptID(attempt.Id)
	h, known := b.holders[id]
	if !known {
		if h, known = b.before[id]; !known {
			h = holder{key: key, blocksSince: b.now}
		}
	}
	blocked, grace := b.now-h.blocksSince, min(max(time.Duration(attempt.Began-attempt.Stamp), 0), longestGrace)
	quiet := blocked >= quietAfter+grace
	if (quiet || blocked >= woundAfter && waiter.compare(AgeOf(attempt)) < 0) && b.now >= h.nextAbort {
		if h.nextAbort = b.now + abortInterval; b.aborts == nil {
			b.aborts = map[operation.AttemptID]*Abort{}
		}
		b.aborts[id] = &Abort{Attempt: attempt, Quiet: quiet}
	}
	if abort := b.aborts[id]; abort != nil && !slices.Contains(abort.Keys, key) {
		abort.Keys = append(abort.Keys, key)
	}
	b.holders[id] = h
}

// keepHolding remembers the attempts whose waiters have left. Otherwise, writes with short deadlines could
// come one after another, and none would wait long enough to have a quiet holder aborted.
func (b *blockers) keepHolding(holderOf func(keyspace.Address) *peerpb.Attempt) {
	for id, h := range b.before {
		if _, blocks := b.holders[id]; blocks {
			continue
		}
		if attempt := holderOf(h.key); attempt != nil && operation.AttemptID(attempt.Id) == id {
			b.holders[id] = h
		}
	}
}
