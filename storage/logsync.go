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
	s.must(b.Close())

	s.syncMu.Lock()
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
