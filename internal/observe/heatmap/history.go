// Package heatmap remembers where in the key space the load has fallen over the last day, and lays
// that out as a table of keys by time. Older load is kept in less detail, but with its peaks. The
// package does no I/O, and its memory is bounded. The map is only for operators to look at; the
// planner does not use it.
package heatmap

import (
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// Interval is how often a sample should be added.
	Interval = time.Second
	// MaxWindow is how long anything is kept.
	MaxWindow = 24 * time.Hour
	// A sample stands for the load until the next, provided that this comes within maxPause.
	maxPause = 2 * Interval
)

// History holds the samples and events of the last day. It is safe for concurrent use, and the zero value is empty.
type History struct {
	mu      sync.Mutex
	samples []Sample // oldest first
	marks   []mark   // those that the next sample will take
	// forgotten says until when new samples leave out each tenant that has just been deleted.
	forgotten map[keyspace.Tenant]time.Time
	stored    stored
}

// tiers says from which age on samples are merged into periods of which length. A period is as long as a
// column in the next longer of the windows 15m, 1h, 6h and 24h, and is a multiple of the shorter periods.
var tiers = []struct{ age, period time.Duration }{
	{6 * time.Hour, 576 * time.Second},
	{time.Hour, 144 * time.Second},
	{15 * time.Minute, 24 * time.Second},
	{5 * time.Minute, pagePeriod},
}

// periodAt returns the length of the period that a moment belongs to by now. A period is merged only once all of it is old enough.
func periodAt(moment, now time.Time) time.Duration {
	age := now.Sub(moment)
	for _, tier := range tiers {
		if age >= tier.age && now.Sub(moment.Truncate(tier.period)) >= tier.age+tier.period {
			return tier.period
		}
	}
	return Interval
}

// Add takes the newest sample, and merges the old ones. A run of idle samples is kept as one.
func (h *History) Add(sample Sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	sample.marks, h.marks = h.marks, nil
	sample = h.withoutForgotten(sample)
	h.stored.urgent = h.stored.urgent || !sample.idle()
	var previous Sample
	if len(h.samples) > 0 {
		previous = h.samples[len(h.samples)-1]
	}
	if sample.idle() && previous.idle() && len(sample.marks) == 0 && sample.time.Sub(previous.last()) <= maxPause {
		h.samples[len(h.samples)-1].lasts = sample.time.Sub(previous.time)
	} else {
		h.samples = append(h.samples, sample)
	}
	h.stored.touch(h.samples[len(h.samples)-1])
	if pageOf(sample.time) != pageOf(previous.last()) {
		h.compact(sample.time)
	}
}

// compact drops the samples that are too old, and merges those that are due. The caller holds mu.
func (h *History) compact(now time.Time) {
	for len(h.samples) > 0 && now.Sub(h.samples[0].last()) > MaxWindow {
		h.stored.touch(h.samples[0])
		h.samples = h.samples[1:]
	}
	h.samples = mergeWithin(h.samples, func(s Sample) time.Duration { return periodAt(s.time, now) }, func(from []Sample) {
		if pageOf(from[0].time) != pageOf(from[len(from)-1].time) { // a page is stored merged anyway
			h.stored.touch(from...)
		}
	})
}

// contents returns all samples, and the marks that none has taken yet.
func (h *History) contents() ([]Sample, []mark) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples), slices.Clone(h.marks)
}
