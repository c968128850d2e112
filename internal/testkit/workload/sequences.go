package workload

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

const (
	// Even load goes to this many sequences, and an incident to one of them.
	maxSequences    = 1000
	feedPage        = 20
	feedReadPercent = 1
	// Writers' clocks differ by this much, which leaves timestamps out of order.
	timestampJitter = 10 * time.Millisecond
)

// sequences are runs of rising keys. Each run's keys begin with one of the dataset's keys and a slash.
// Like an account, this state lasts over all of a workload's runs.
type sequences struct {
	keys int   // of the dataset
	id   runID // of all these inserts, whichever run makes them
	all  []sequence
	hot  int
	// newID returns the last part of the next key. lowestID is below every id that newID returns after
	// lowestID's first call.
	newID    func(c *caller, number int64) string
	lowestID func() string

	begun, done atomic.Int64
	scattered   atomic.Bool // some inserts went to other sequences than the hot one
}

// sequence remembers the keys that were last acknowledged.
type sequence struct {
	done   atomic.Uint64
	latest [feedPage]atomic.Pointer[string]
}

func newSequences(keys, hotPercentile int) *sequences {
	s := &sequences{keys: keys, id: newRunID(), all: make([]sequence, min(keys, maxSequences))}
	s.hot = (len(s.all) - 1) * hotPercentile / 100
	return s
}

// head returns the index of the dataset's key that sequence n follows. The last sequence follows the
// last key.
func (s *sequences) head(n int) int { return (n+1)*s.keys/len(s.all) - 1 }

// bounds returns the range that holds a sequence.
func (s *sequences) bounds(d *dataset, n int) Range {
	head := d.keys[s.head(n)]
	return Range{Start: head + "/", End: head + "0"}
}

func (s *sequences) traffic(next action) traffic {
	return traffic{next: next, audit: s.audit, hotFirst: s.head(s.hot), hotCount: 1, sequential: true}
}

// feedFanIn makes its keys as the Go client's Append does.
func feedFanIn(keys int) traffic {
	s := newSequences(keys, hotKeyPart)
	s.newID = func(*caller, int64) string { return uuid.Must(uuid.NewV7()).String() }
	s.lowestID = sync.OnceValue(func() string { return s.newID(nil, 0) })
	return s.traffic(func(c *caller) error {
		if c.chance(feedReadPercent) {
			return s.readNewest(c, s.pick(c))
		}
		return s.insert(c, s.pick(c))
	})
}

func newestRange(keys int) traffic {
	s := newSequences(keys, 100)
	// Timestamps follow the monotonic clock, so that setting the time back hides no key from the
	// audit.
	epoch := sync.OnceValue(time.Now)
	stamp := func(since time.Duration) string { return strconv.FormatInt(epoch().Add(since).UnixMicro(), 10) }
	s.lowestID = sync.OnceValue(func() string { return stamp(-timestampJitter) })
	s.newID = func(c *caller, number int64) string {
		behind := time.Duration(c.random.Int64N(int64(timestampJitter)))
		return stamp(time.Since(epoch())-behind) + "-" + strconv.FormatInt(int64(s.id)+number, 36)
	}
	return s.traffic(func(c *caller) error { return s.insert(c, s.pick(c)) })
}

func (s *sequences) pick(c *caller) int {
	if !c.run.even.Load() {
		return s.hot
	}
	if !s.scattered.Load() {
		s.scattered.Store(true)
	}
	return c.random.IntN(len(s.all))
}

func (s *sequences) insert(c *caller, n int) error {
	s.lowestID()
	key := c.data.keys[s.head(n)] + "/" + s.newID(c, s.begun.Add(1))
	if err := c.store.Put(c.ctx, c.data.tenant(), key, makeValue(key, origin{run: s.id}, defaultValueBytes)); err != nil {
		return err
	}
	s.done.Add(1)
	into := &s.all[n]
	into.latest[into.done.Add(1)%feedPage].Store(&key)
	return nil
}

// readNewest reads a sequence's newest page. The page must hold every key that was acknowledged before
// the read began, unless all its keys are newer.
func (s *sequences) readNewest(c *caller, n int) error {
	var acknowledged, page []string
	for i := range feedPage {
		if key := s.all[n].latest[i].Load(); key != nil {
			acknowledged = append(acknowledged, *key)
		}
	}
	var wrong error
	newest := s.bounds(c.data, n)
	newest.Reverse, newest.Limit = true, feedPage
	err := c.store.Scan(c.ctx, c.data.tenant(), newest, func(key string, value []byte) {
		switch {
		case wrong != nil:
		case key < newest.Start || key >= newest.End || len(page) > 0 && key >= page[len(page)-1]:
			wrong = &wrongResult{key, outOfOrder}
		default:
			wrong = c.check(key, value, defaultShape, 0)
		}
		page = append(page, key)
	})
	if wrong != nil {
		return wrong
	}
	for _, key := range acknowledged {
		if err == nil && (len(page) < feedPage || key > page[len(page)-1]) && !slices.Contains(page, key) {
			return &wrongResult{key, leftOut}
		}
	}
	return err
}

// audit scans everything that was inserted. Keys that come in order are distinct, and each value names
// its key. So if their number is right, none is missing.
func (s *sequences) audit(ctx context.Context, store Store, d *dataset, wrong func(error)) error {
	inserted := s.bounds(d, s.hot)
	if inserted.Start += s.lowestID(); s.scattered.Load() {
		inserted = Range{Start: d.keys[0]}
	}
	var previous string
	var found int64
	err := store.Scan(ctx, d.tenant(), inserted, func(key string, value []byte) {
		switch o, valid := readValue(key, value); {
		case key <= previous:
			wrong(&wrongResult{key, outOfOrder})
		case !valid || !defaultShape.fits(value):
			wrong(&wrongResult{key, neverWritten})
		case o.run == s.id:
			found++
		}
		previous = key
	})
	if begun, done := s.begun.Load(), s.done.Load(); err == nil && (found < done || found > begun) {
		wrong(&wrongResult{inserted.Start, fmt.Sprintf("is followed by %d new keys in a scan, but %d inserts were acknowledged, of %d", found, done, begun)})
	}
	return err
}
