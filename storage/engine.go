package storage

import (
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/heatsink-kv/heatsink/storage/internal/engine"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
	"github.com/heatsink-kv/heatsink/storage/internal/integrity"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// These are shares of the node's memory budget. Pebble counts its memtables against the block
// cache, so the cache's share includes the other two.
const (
	cacheShare        = 1.0 / 3
	dataMemtableShare = 1.0 / 16
	logMemtableShare  = 1.0 / 32
	maxMemtableBytes  = 128 << 20
)

// RecordCacheShare is the share of the memory budget that the record cache may take. It lies in Go's heap.
const RecordCacheShare = 0.15

const intakeDir = "incoming"

func (s *Store) openEngines() (err error) {
	if damage, err := markedDamage(s.Dir.Dir, DamageFile); err != nil {
		return err
	} else if damage != nil {
		return damage
	}
	fsys := s.Space.WaitingFS()
	if s.markers, err = integrity.Open(files.Dir{FS: paddingFS{replacingFS{fsys, &s.scrubber.replacing}, s.Space}, Path: s.Dir.Path}); err != nil {
		return err
	}
	if err := s.markers.Check(); err != nil {
		if mismatch, ok := errors.AsType[integrity.Mismatch](err); ok {
			err = &Damage{cause: string(mismatch)}
		}
		return s.failures.markIfDamaged(err)
	}
	// Snapshots that were half received are of no use after a restart.
	if err := errors.Join(fsys.RemoveAll(s.Dir.Join(intakeDir)), fsys.MkdirAll(s.Dir.Join(intakeDir), 0o700)); err != nil {
		return err
	}
	cache := pebble.NewCache(int64(cacheShare * float64(s.options.MemoryBytes)))
	defer cache.Unref()

	logs := s.engineOptions(logMemtableShare, pebble.DBCompressionNone)
	_, err = fsys.Stat(s.Dir.Join(files.DataDir))
	logs.ErrorIfNotExists = err == nil // a new store creates the logs first, so records without logs are damage
	if s.logs, err = s.openEngine(files.LogsDir, logs, cache); err != nil {
		return err
	}
	s.raftLogs = raftlog.NewEngine(s.logs)
	if s.data, err = s.openEngine(files.DataDir, s.dataOptions(), cache); err != nil {
		return err
	}
	return s.markers.Sync()
}

func (s *Store) openEngine(name string, options *pebble.Options, cache *pebble.Cache) (*engine.DB, error) {
	options.Cache, options.ErrorIfNotExists = cache, options.ErrorIfNotExists || s.markers.Knows(name)
	opened, err := pebble.Open(s.Dir.Join(name), options)
	if err != nil {
		return nil, s.failures.markIfDamaged(whyNotOpened(name, err))
	}
	db := &engine.DB{DB: opened, Dir: s.Dir.Sub(name), Must: s.failures.must}
	db.NeedsScrub.Store(true) // the last run may have left old values
	return db, nil
}

func (o Options) memtableBytes(share float64) int64 {
	return min(int64(share*float64(o.MemoryBytes)), maxMemtableBytes)
}

func (s *Store) dataOptions() *pebble.Options {
	options := s.engineOptions(dataMemtableShare, pebble.DBCompressionFastest)
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	options.EnsureDefaults()
	return options
}

func (s *Store) engineOptions(memtableShare float64, compression pebble.DBCompressionSettings) *pebble.Options {
	memtableBytes := s.options.memtableBytes(memtableShare)
	options := &pebble.Options{
		FS:                 s.markers,
		FormatMajorVersion: pebble.FormatValueSeparation,
		Logger:             s.failures,
		MemTableSize:       uint64(memtableBytes),
		// When flushes or compactions fall behind, writers wait.
		MemTableStopWritesThreshold: 3,
		L0StopWritesThreshold:       24,
		LBaseMaxBytes:               4 * memtableBytes,
		EventListener:               &pebble.EventListener{BackgroundError: s.failures.backgroundError, DataCorruption: s.failures.corruptTable},
	}
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return compression })
	return options
}
