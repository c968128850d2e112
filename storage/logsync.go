package storage

import (
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// commitLogs writes to the logs and syncs. Pebble shares one sync among the
// groups that commit at the same time.
func (s *Store) commitLogs(b *pebble.Batch) {
	s.beginLogs(b)
	s.finishLogs(b)
}

// beginLogs returns once a batch can be read, and its sync has been asked for. Whatever is
// committed later is durable only when this is too.
func (s *Store) beginLogs(b *pebble.Batch) {
	s.syncMu.Lock()
	if s.syncing++; s.syncing == 1 {
		s.progress = time.Now()
	}
	s.syncMu.Unlock()
	s.must(s.logs.ApplyNoSyncWait(b, pebble.Sync))
}

// finishLogs waits for that sync.
func (s *Store) finishLogs(b *pebble.Batch) {
	s.must(b.SyncWait())
	sequence := Sequence(b.SeqNum())
	s.must(b.Close())

	s.syncMu.Lock()
	s.synced.Store(uint64(max(sequence, s.Synced())))
	s.syncing--
	s.progress = time.Now()
	s.syncMu.Unlock()
}

// Stalled returns for how long log writes have waited with none finishing.
func (s *Store) Stalled() time.Duration {
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
	if s.syncing == 0 {
		return 0
	}
	return time.Since(s.progress)
}

// Sequence numbers the writes to the logs and votes. It is Pebble's own number, which never
// goes back for what has been synced, across restarts too.
type Sequence uint64

// Synced returns the number of the last write that this run has synced.
func (s *Store) Synced() Sequence { return Sequence(s.synced.Load()) }

// AdvanceSynced syncs a write that changes nothing. So it returns a number above any that Synced
// has ever returned for this store.
func (s *Store) AdvanceSynced() Sequence {
	b := s.logs.NewBatch()
	s.must(b.Delete(localKey(""), nil))
	s.commitLogs(b)
	return s.Synced()
}
