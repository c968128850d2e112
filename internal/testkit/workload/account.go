package workload

import (
	"fmt"
	"strconv"
	"sync/atomic"
)

// account is what a workload knows of one counter. It lasts from Load on, over all
// runs, and assumes that nobody else changes the counter meanwhile.
//
// Every field only rises. So bounds that are taken partly before a call and partly
// after it hold at every moment in between. A write that failed, unless it was
// refused, stays begun and never done, because it may yet apply.
type account struct {
	opening                          int64 // the value that Load found or wrote
	addsBegun, addsDone, addsRefused atomic.Int64
	takesBegun, takesDone, refusals  atomic.Int64
	// seen is the highest reading so far, and leftSum the sum of what the takes that
	// were done reported as left.
	seen, leftSum atomic.Int64
}

// settled is the writes to a counter whose outcome was known at some moment.
type settled struct{ adds, addsRefused, takes, refusals int64 }

func (a *account) settled() settled {
	return settled{a.addsDone.Load(), a.addsRefused.Load(), a.takesDone.Load(), a.refusals.Load()}
}

// add keeps the account of a call that raises the counter by delta.
func (a *account) add(delta int64, call func() error) error {
	a.addsBegun.Add(delta)
	err := call()
	if err == nil {
		a.addsDone.Add(delta)
	} else if refused(err) {
		a.addsRefused.Add(delta)
	}
	return err
}

// check verifies a value that a call returned. The value must reflect every write that was settled
// before the call, and no write that has not yet begun.
func (a *account) check(key string, value int64, before settled) error {
	low := max(0, a.opening+before.adds-(a.takesBegun.Load()-before.refusals))
	high := a.opening + a.addsBegun.Load() - before.addsRefused - before.takes
	switch {
	case value < 0 || high < 0:
		return &wrongResult{key, "was oversold"}
	case value < low:
		return &wrongResult{key, fmt.Sprintf("held %d, but its writes add up to at least %d", value, low)}
	case value > high:
		return &wrongResult{key, fmt.Sprintf("held %d, but its writes add up to at most %d", value, high)}
	}
	return nil
}

func raise(mark *atomic.Int64, to int64) {
	for was := mark.Load(); was < to && !mark.CompareAndSwap(was, to); {
		was = mark.Load()
	}
}

// parseCount returns -1, which no counter of ours holds, for any other value.
func parseCount(value []byte) int64 {
	const roomToGrow = 1 << 40
	number, err := strconv.ParseInt(string(value), 10, 64)
	if err != nil || number < 0 || number > roomToGrow {
		return -1
	}
	return number
}
