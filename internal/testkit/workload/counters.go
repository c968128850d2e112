package workload

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	counterReadInterval = 100 * time.Millisecond
	// An item sells out soon, and then again and again, so that its bound is put to
	// the test while nearly all calls are still sales.
	openingStock = 1_000
	restockUnits = 20_000
)

// hotCounter adds to one key. It reads it ten times a second, and with readPercent
// of its calls besides.
func hotCounter(readPercent int) func(int) traffic {
	return func(keys int) traffic {
		hot := percentile(keys, hotKeyPart)
		read := func(c *caller) error { return c.readCounter(c.keyIn(hot, 1)) }
		return traffic{
			next: func(c *caller) error {
				if c.chance(readPercent) {
					return read(c)
				}
				return c.add(c.keyIn(hot, 1))
			},
			side: read, sideInterval: counterReadInterval,
			audit: auditCounters, hotFirst: hot, hotCount: 1,
		}
	}
}

func (c *caller) add(i int) error {
	// With equal deltas, a lost Add and a doubled one would cancel out.
	delta := 1 + c.random.Int64N(9)
	return c.data.accounts[i].add(delta, func() error { return c.store.Add(c.ctx, c.data.tenant(), c.data.keys[i], delta) })
}

// onOneCounter makes all its calls on one counter.
func onOneCounter(call func(c *caller, key int) error) func(int) traffic {
	return func(keys int) traffic {
		hot := percentile(keys, hotKeyPart)
		return traffic{next: func(c *caller) error { return call(c, c.keyIn(hot, 1)) }, audit: auditCounters, hotFirst: hot, hotCount: 1}
	}
}

// increment is told the counter's exact value, unlike add.
func (c *caller) increment(i int) error {
	key, a := c.data.keys[i], &c.data.accounts[i]
	before := a.settled()
	var value int64
	err := a.add(1, func() (err error) {
		value, _, err = c.store.Increment(c.ctx, c.data.tenant(), key, 1)
		return err
	})
	if err != nil {
		return err
	}
	before.adds++
	return a.check(key, value, before)
}

func (c *caller) readCounter(i int) error {
	key, a := c.data.keys[i], &c.data.accounts[i]
	before, seen := a.settled(), a.seen.Load()
	value, found, err := c.store.Get(c.ctx, c.data.tenant(), key)
	count := parseCount(value)
	switch {
	case err != nil:
		return err
	case !found:
		return &wrongResult{key, notFound}
	case count < 0:
		return &wrongResult{key, neverWritten}
	}
	if err := a.check(key, count, before); err != nil {
		return err
	}
	if count < seen {
		return &wrongResult{key, fmt.Sprintf("went back from %d to %d", seen, count)}
	}
	raise(&a.seen, count)
	return nil
}

// buy takes one unit of stock. "Sold out" is a correct answer too, and the first caller who gets it
// restocks.
func (c *caller) buy(i int) error {
	key, a := c.data.keys[i], &c.data.accounts[i]
	before := a.settled()
	a.takesBegun.Add(1)
	left, applied, err := c.store.Increment(c.ctx, c.data.tenant(), key, -1)
	switch {
	case refused(err):
		a.refusals.Add(1)
		return err
	case err != nil:
		return err
	case applied:
		a.leftSum.Add(left)
		a.takesDone.Add(1)
		before.takes++
		return a.check(key, left, before)
	}
	a.refusals.Add(1)
	// Unless a restock has begun since this call did, the shelf is still empty.
	if !a.addsBegun.CompareAndSwap(before.adds, before.adds+restockUnits) {
		return nil
	}
	stock, _, err := c.store.Increment(c.ctx, c.data.tenant(), key, restockUnits)
	for refused(err) && !c.run.over.Load() { // nobody else will restock
		time.Sleep(pauseAfterError)
		stock, _, err = c.store.Increment(c.ctx, c.data.tenant(), key, restockUnits)
	}
	if err != nil {
		return err
	}
	a.addsDone.Add(restockUnits)
	if stock != restockUnits {
		return &wrongResult{key, fmt.Sprintf("was said to be sold out with %d left", stock-restockUnits)}
	}
	return nil
}

// countdownSum adds up the stock that is left after each sale, over the given number of sales and the
// restocks between them.
func countdownSum(opening, sales int64) int64 {
	down := func(stock, sales int64) int64 { return sales*stock - sales*(sales+1)/2 }
	first := min(opening, sales)
	later := sales - first
	return down(opening, first) + later/restockUnits*down(restockUnits, restockUnits) + down(restockUnits, later%restockUnits)
}

// checkCountdown verifies what the buyers of single units were told, unless a sale's outcome is unknown.
func (a *account) checkCountdown(key string) error {
	final := a.settled()
	if a.takesBegun.Load() == final.takes+final.refusals && a.leftSum.Load() != countdownSum(a.opening, final.takes) {
		return &wrongResult{key, "did not tell each buyer the exact stock that was left"}
	}
	return nil
}

func auditCounters(ctx context.Context, store Store, d *dataset, wrong func(error)) error {
	return scanCounters(ctx, store, d, wrong, func(i int, _ int64) {
		if err := d.accounts[i].checkCountdown(d.keys[i]); err != nil {
			wrong(err)
		}
	})
}

// scanCounters compares every counter with its account, and then visits it. If no call failed, the
// account allows exactly one value.
func scanCounters(ctx context.Context, store Store, d *dataset, wrong func(error), visit func(i int, value int64)) error {
	found := make([]bool, len(d.keys))
	err := store.Scan(ctx, d.tenant(), Range{Start: d.keys[0], End: d.keys[len(d.keys)-1] + "\x00"}, func(key string, value []byte) {
		i, ours := slices.BinarySearch(d.keys, key)
		if !ours {
			return
		}
		if found[i] {
			wrong(&wrongResult{key, "came twice in a scan"})
			return
		}
		found[i] = true
		a, count := &d.accounts[i], parseCount(value)
		if err := a.check(key, count, a.settled()); err != nil {
			wrong(err)
		}
		visit(i, count)
	})
	if i := slices.Index(found, false); err == nil && i >= 0 {
		wrong(&wrongResult{d.keys[i], leftOut})
	}
	return err
}
