package raftlog

import (
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// commit writes to the logs and syncs. Pebble shares one sync among the
// groups that commit at the same time.
func (e *Engine) commit(b *pebble.Batch) {
	e.begin(b)
	e.finish(b)
}

// begin returns once a batch can be read, and its sync has been asked for. Whatever is
// committed later is durable only when this is too.
func (e *Engine) begin(b *pebble.Batch) {
	e.syncMu.Lock()
	if e.syncing++; e.syncing == 1 {
		e.progress = time.Now()
	}
	e.syncMu.Unlock()
	e.db.Must(e.db.ApplyNoSyncWait(b, pebble.Sync))
}

// finish waits for that sync.
func (e *Engine) finish(b *pebble.Batch) {
	e.db.Must(b.SyncWait())
	sequence := Sequence(b.SeqNum())
	e.db.Must(b.Close())

	e.syncMu.Lock()
	e.synced.Store(uint64(max(sequence, e.Synced())))
	e.syncing--
	e.progress = time.Now()
	e.syncMu.Unlock()
}

// Stalled returns for how long log writes have waited with none finishing.
func (e *Engine) Stalled() time.Duration {
	e.syncMu.Lock()
	defer e.syncMu.Unlock()
	if e.syncing == 0 {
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
