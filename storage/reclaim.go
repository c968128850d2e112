package storage

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Reclaim gives the space of a cleared range back to the file system. Left alone, Pebble
// would do so only once enough other writes had filled its memtable. Files that an open
// view uses go when that is closed, and the write-ahead logs are scrubbed soon after.
func (s *Store) Reclaim(ctx context.Context, r keyspace.Range) {
	s.scrubber.prompt.Store(true)
	for _, within := range rangeSpans(r) {
		if err := s.data.Compact(ctx, within.from, within.to, false); err != nil {
			if ctx.Err() == nil {
				s.options.Logger.Warn("deleted keys keep their space until a later compaction", "error", err)
			}
			return
		}
	}
}
