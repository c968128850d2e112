package storage

import (
	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/storage/internal/files"
	"github.com/heatsink-kv/heatsink/storage/internal/recordcache"
)

// Stats is how one of the store's two Pebble instances is doing.
type Stats struct {
	// Engine is "data" or "logs".
	Engine                         string
	DiskBytes, CompactionDebtBytes uint64
	// ReadAmplification is how many tables a read may have to look in.
	ReadAmplification    int
	Flushes, Compactions int64
}

// Stats returns the figures of both instances, and those of the cache that they share.
func (s *Store) Stats() (engines []Stats, cacheHits, cacheMisses int64) {
	data := s.data.Metrics()
	return []Stats{statsOf(files.DataDir, data), statsOf(files.LogsDir, s.logs.Metrics())}, data.BlockCache.Hits, data.BlockCache.Misses
}

// RecordCacheStats returns the figures of the record cache.
func (s *Store) RecordCacheStats() recordcache.Stats { return s.records.Stats() }

func statsOf(engine string, m *pebble.Metrics) Stats {
	return Stats{
		Engine: engine, DiskBytes: m.DiskSpaceUsage(), CompactionDebtBytes: m.Compact.EstimatedDebt,
		ReadAmplification: m.ReadAmp(), Flushes: m.Flush.Count, Compactions: m.Compact.Count,
	}
}
