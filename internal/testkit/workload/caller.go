package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// wrongResult is an answer that a correct store could not have given.
type wrongResult struct {
	key, problem string
}

func (w *wrongResult) Error() string { return fmt.Sprintf("key %q %s", w.key, w.problem) }

// The problems that more than one check finds.
const (
	notFound     = "was written but not found"
	neverWritten = "holds a value that was never written to it"
	outOfOrder   = "came out of order in a scan"
	leftOut      = "was left out of a scan"
)

// caller makes one call at a time and checks its result. One goroutine owns it.
type caller struct {
	// Each caller has a context of its own, so that waiting calls do not all
	// queue on one channel.
	ctx    context.Context
	number int // among the run's callers
	run    *Run
	data   *dataset
	store  Store
	random *rand.Rand
	// due is when the present operation was to be sent, counted from the start of the run.
	due time.Duration
	log log
	// bystander is set if the present operation is a bystander's. Such an operation is also logged in
	// apart.
	bystander bool
	apart     log
}

func (c *caller) anyKey() int { return c.random.IntN(len(c.data.keys)) }

func (c *caller) chance(percent int) bool { return c.random.IntN(100) < percent }

// keyIn picks one of count keys from first or, while the run is even, any key.
func (c *caller) keyIn(first, count int) int {
	if c.run.even.Load() {
		return c.anyKey()
	}
	return first + c.random.IntN(count)
}

func (c *caller) origin(sequence uint32) origin {
	return origin{run: c.run.id, sequence: sequence, unixTime: c.run.unixStart + uint32(c.due/time.Second)}
}

func (c *caller) read(i int) error {
	return c.readKey(c.data.tenantOf(i), c.data.keys[i], c.data.shape(i), c.run.histories[i].floor.Load())
}

func (c *caller) readKey(tenant, key string, s shape, floor uint32) error {
	value, found, err := c.store.Get(c.ctx, tenant, key)
	switch {
	case err != nil:
		return err
	case found:
		return c.check(key, value, s, floor)
	case s.deleted:
		return nil
	}
	return &wrongResult{key, notFound}
}

func (c *caller) check(key string, value []byte, s shape, floor uint32) error {
	o, valid := readValue(key, value)
	if !valid || !s.fits(value) {
		return &wrongResult{key, neverWritten}
	}
	stale := o.sequence < floor
	if o.run != c.run.id {
		// Another run may be writing beside this one.
		stale = floor > 0 && o.unixTime < c.run.unixStart
	}
	if stale && len(value) >= headerBytes {
		return &wrongResult{key, "was read with a value that had already been replaced"}
	}
	return nil
}

func (c *caller) write(i int) error { return c.writeSized(i, defaultValueBytes) }

func (c *caller) writeSized(i, sizeBytes int) error {
	key, history := c.data.keys[i], &c.run.histories[i]
	sequence, alone := history.begin()
	err := c.store.Put(c.ctx, c.data.tenantOf(i), key, makeValue(key, c.origin(sequence), sizeBytes))
	if err == nil {
		history.acknowledge(sequence, alone)
	} else if refused(err) {
		history.end()
	}
	return err
}

func (c *caller) readOrWrite(i, readPercent int) error {
	if c.chance(readPercent) {
		return c.read(i)
	}
	return c.write(i)
}

// scan reads limit keys from the dataset's key next. Inserted keys may lie among
// the dataset's, but none of those may be left out.
func (c *caller) scan(next, limit int) error {
	keys := c.data.keys
	var wrong error
	start, previous, seen := keys[next], "", 0
	err := c.store.Scan(c.ctx, c.data.tenant(), Range{Start: start, Limit: limit}, func(key string, value []byte) {
		switch {
		case wrong != nil:
		case key <= previous || key < start:
			wrong = &wrongResult{key, outOfOrder}
		case next < len(keys) && key > keys[next]:
			wrong = &wrongResult{keys[next], leftOut}
		default:
			wrong = c.check(key, value, defaultShape, 0)
		}
		if next < len(keys) && key == keys[next] {
			next++
		}
		previous = key
		seen++
	})
	switch {
	case wrong != nil:
		return wrong
	case err == nil && seen < limit && next < len(keys):
		return &wrongResult{keys[next], leftOut}
	}
	return err
}
