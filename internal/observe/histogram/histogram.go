// Package histogram counts durations in the buckets that all of a node's latency metrics share. It knows
// nothing of Prometheus, so any layer can keep one.
package histogram

import (
	"slices"
	"sync/atomic"
	"time"
)

// Bounds are the buckets' upper bounds. A duration that equals one falls in that bucket.
var Bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2500 * time.Millisecond, 10 * time.Second,
}

// Histogram is safe for concurrent use, and neither locks nor allocates. The zero value is empty.
type Histogram struct {
	buckets [len(Bounds) + 1]atomic.Uint64
	sum     atomic.Int64
}

// Observe counts a duration.
func (h *Histogram) Observe(d time.Duration) {
	bucket, _ := slices.BinarySearch(Bounds[:], d)
	h.buckets[bucket].Add(1)
	h.sum.Add(int64(d))
}

// Counts is a histogram at one moment.
type Counts struct {
	// AtMost has, for each of Bounds, how many durations were no longer.
	AtMost [len(Bounds)]uint64
	Count  uint64
	Sum    time.Duration
}

// Counts returns what has been observed so far.
func (h *Histogram) Counts() (c Counts) {
	for i := range Bounds {
		c.Count += h.buckets[i].Load()
		c.AtMost[i] = c.Count
	}
	c.Count, c.Sum = c.Count+h.buckets[len(Bounds)].Load(), time.Duration(h.sum.Load())
	return c
}
