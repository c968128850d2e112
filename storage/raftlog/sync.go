package raftlog

import (
	"runtime"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/observe/histogram"
)

// A write goes to Pebble without a sync, and then joins the next sync that has not begun. Left to
// itself, Pebble would begin a sync for the first write at once. The appends for several partitions
// that arrive in one message from a peer would then need two syncs, one after the other.

// sharedSync is one sync, which makes durable the writes that joined it. Engine.mu guards its fields
// until it begins.
type sharedSync struct {
	// previous is the sync that may still be under way. It is nil for the first.
	previous *sharedSync
	// last is the highest number among the writes that have joined, and writes counts them.
	last   Sequence
	writes int
	done   chan struct{}
}

// commit writes to the logs, and returns once the write is durable.
func (e *Engine) commit(b *pebble.Batch) {
	if s, first := e.write(b); first {
		e.run(s)
	} else {
		<-s.done
	}
}

// begin writes to the logs, and returns a channel that is closed once the write is durable. Whatever
// is written later is durable only when this is too.
func (e *Engine) begin(b *pebble.Batch) <-chan struct{} {
	s, first := e.write(b)
	if first {
		go e.run(s)
	}
	return s.done
}

// write makes a batch readable, and returns the sync that will cover it. The first to join a sync must run it.
func (e *Engine) write(b *pebble.Batch) (s *sharedSync, first bool) {
	e.mu.Lock()
	if e.waiting++; e.waiting == 1 {
		e.progress = time.Now()
	}
	e.mu.Unlock()
	e.db.Must(b.Commit(pebble.NoSync))
	sequence := Sequence(b.SeqNum())
	e.db.Must(b.Close())

	e.mu.Lock()
	defer e.mu.Unlock()
	if first = !e.joinable; first {
		e.newest, e.joinable = &sharedSync{previous: e.newest, done: make(chan struct{})}, true
	}
	e.newest.last = max(e.newest.last, sequence)
	e.newest.writes++
	return e.newest, first
}

// run waits for the previous sync, and then syncs for all the writes that have joined by then.
func (e *Engine) run(s *sharedSync) {
	if s.previous != nil {
		<-s.previous.done
		s.previous = nil
	}
	// Goroutines that are ready to run may be about to append too. On an idle node there are none.
	runtime.Gosched()
	e.mu.Lock()
	e.joinable = false
	e.mu.Unlock()

	began := time.Now()
	e.db.Must(e.db.LogData(nil, pebble.Sync))
	e.durations.Observe(time.Since(began))

	e.mu.Lock()
	e.synced.Store(uint64(max(s.last, e.Synced())))
	e.waiting, e.progress = e.waiting-s.writes, time.Now()
	e.counts = SyncCounts{e.counts.Writes + int64(s.writes), e.counts.Syncs + 1}
	e.mu.Unlock()
	close(s.done)
}

// AwaitSyncs returns once all writes so far are durable.
func (e *Engine) AwaitSyncs() {
	e.mu.Lock()
	newest := e.newest
	e.mu.Unlock()
	if newest != nil {
		<-newest.done
	}
}

// SyncCounts counts the appends and votes that have been made durable, and the syncs that this took.
type SyncCounts struct{ Writes, Syncs int64 }

// SyncCounts returns the counts since the engine was opened.
func (e *Engine) SyncCounts() SyncCounts {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.counts
}

// SyncDurations returns how long those syncs took.
func (e *Engine) SyncDurations() histogram.Counts { return e.durations.Counts() }

// Stalled returns for how long log writes have waited with none finishing.
func (e *Engine) Stalled() time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.waiting == 0 {
		return 0
	}
	return time.Since(e.progress)
}

// Sequence numbers the writes to the logs and votes. It is Pebble's own number, which never
// goes back for what has been synced, across restarts too.
type Sequence uint64

// Synced returns the number of the last write that this run has synced.
func (e *Engine) Synced() Sequence { return Sequence(e.synced.Load()) }

// AdvanceSynced syncs a write that changes nothing. So it returns a number above any that Synced
// has ever returned for this store.
func (e *Engine) AdvanceSynced() Sequence {
	b := e.db.NewBatch()
	e.db.Must(b.Delete([]byte{unusedKey}, nil))
	e.commit(b)
	return e.Synced()
}
