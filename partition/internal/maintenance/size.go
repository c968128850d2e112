package maintenance

import (
	"context"
	"sync/atomic"
	"time"
)

// After a count, a node rests countRest times as long as the count took before the next one that can
// wait. A partition that has changed little rests far longer. One that has shrunk by much is counted
// sooner, since its tenants are charged for what the last count found.
const (
	shrunkCountRest = 8
	countRest       = 50
	quietCountRest  = 1000
)

// SizeEstimator estimates the size of one partition. A put does not read the record that it replaces,
// so no replica can keep the size up to date. The leader counts now and then, and estimates in between
// from the bytes that were written. It is safe for concurrent use.
type SizeEstimator struct {
	Replica

	last         atomic.Pointer[Count]
	writtenBytes atomic.Int64
	removedBytes atomic.Int64
	clears       atomic.Uint64
}

// Wrote notes that some bytes were written, which brings the next count closer.
func (e *SizeEstimator) Wrote(bytes int64) { e.writtenBytes.Add(bytes) }

// Removed notes that some of the bytes that were written were deletions.
func (e *SizeEstimator) Removed(bytes int64) { e.removedBytes.Add(bytes) }

// Cleared voids the counts that have begun so far. It is called once a tenant's deletion is in the store.
func (e *SizeEstimator) Cleared() { e.clears.Add(1) }

// Estimate returns the size in a count, with an allowance for the writes since.
func (e *SizeEstimator) Estimate(c *Count) int64 {
	return c.SizeBytes + int64(c.growth*float64(e.writtenBytes.Load()-c.writtenBytes))
}

// Current returns the last count, or nil if the range has changed or been cleared since it began.
func (e *SizeEstimator) Current() *Count {
	if c := e.last.Load(); c != nil && c.covered == e.State().Range && c.clears == e.clears.Load() {
		return c
	}
	return nil
}

// Idle reports whether no count will be due until the replica changes.
func (e *SizeEstimator) Idle() bool {
	c := e.Current()
	return !e.Group.Leading() || c != nil && c.term == e.Group.Term() && c.writtenBytes == e.writtenBytes.Load()
}

func (e *SizeEstimator) count(ctx context.Context) *Count {
	began, term, written, clears := e.Clock.Uptime(), e.Group.Term(), e.writtenBytes.Load(), e.clears.Load()
	removed := e.removedBytes.Load()
	view := e.Store.View()
	defer view.Close()
	state := e.State()
	c := CountRange(ctx, view, state.Range)
	c.ByTenant.Range, c.ByTenant.Epoch = state.Range, state.Epoch
	c.term, c.clears, c.writtenBytes, c.growth, c.endedAt = term, clears, written, 1, e.Clock.Uptime()
	c.removedBytes, c.took = removed, c.endedAt-began
	if last := e.Current(); last != nil && written > last.writtenBytes {
		c.growth = min(max(float64(c.SizeBytes-last.SizeBytes)/float64(written-last.writtenBytes), 0), 1)
	}
	e.last.Store(c)
	return c
}

// CountPacer spaces out the counts of all partitions on a node. One goroutine uses it.
type CountPacer struct {
	// These describe the node's last count.
	endedAt, took time.Duration
}

// CountIfDue counts a partition if this node leads it and it is time to.
func (p *CountPacer) CountIfDue(ctx context.Context, e *SizeEstimator, splitBytes int64) {
	if e.Group.Leading() && p.due(e, splitBytes) {
		c := e.count(ctx)
		p.endedAt, p.took = c.endedAt, c.took
	}
}

// due lets a partition that may be about to split go ahead of the node's rest.
func (p *CountPacer) due(e *SizeEstimator, splitBytes int64) bool {
	c, now := e.Current(), e.Clock.Uptime()
	if c == nil || c.term != e.Group.Term() { // only a leader notes the rows of request ids
		return true
	}
	written := e.writtenBytes.Load() - c.writtenBytes
	much := written > c.SizeBytes/8
	// shrunk is the least by which the partition has shrunk. It is more if puts have replaced records.
	removed := e.removedBytes.Load() - c.removedBytes
	shrunk := removed - (written - removed)
	rested := func(times int) bool { return now > p.endedAt+time.Duration(times)*p.took }
	switch {
	case written == 0:
		return false
	case much && c.SizeBytes+written > splitBytes && e.Estimate(c)+written/8 > splitBytes:
		return now > c.endedAt+4*c.took
	case shrunk > c.SizeBytes/8:
		return rested(shrunkCountRest)
	case much, shrunk > 0:
		return rested(countRest)
	}
	return rested(countRest) && now > c.endedAt+quietCountRest*c.took
}
