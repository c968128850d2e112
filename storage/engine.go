package storage

import (
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/heatsink-kv/heatsink/storage/internal/files"
	"github.com/heatsink-kv/heatsink/storage/internal/integrity"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// Shares of the node's memory budget. Pebble charges memtables to the cache, so
// the cache's size bounds all three.
const (
	cacheShare        = 0.4
	dataMemtableShare = 1.0 / 16
	logMemtableShare  = 1.0 / 32
	maxMemtableBytes  = 128 << 20
)

const intakeDir = "incoming"

func (s *Store) openEngines() (err error) {
	fsys := s.space.WaitingFS()
	if damage, err := markedDamage(fsys, s.options.Dir, DamageFile); err != nil {
		return err
	} else if damage != nil {
		return damage
	}
	if s.markers, err = integrity.Open(replacingFS{fsys, &s.scrubber.replacing}, s.options.Dir); err != nil {
		return err
	}
	var mismatch integrity.Mismatch
	if err := s.markers.Check(); errors.As(err, &mismatch) {
		return s.condemn(&Damage{cause: string(mismatch)})
	} else if err != nil {
		return s.condemn(err)
	}
	// Snapshots that were half received are of no use after a restart.
	if err := fsys.RemoveAll(s.path(intakeDir)); err != nil {
		return err
	}
	if err := fsys.MkdirAll(s.path(intakeDir), 0o700); err != nil {
		return err
	}
	cache := pebble.NewCache(int64(cacheShare * float64(s.options.MemoryBytes)))
	defer cache.Unref()

	logs := s.engineOptions(logMemtableShare)
	logs.Cache = cache
	_, err = fsys.Stat(s.path(files.DataDir))
	logs.ErrorIfNotExists = err == nil // the logs are made first
	logs.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	if s.logs, err = s.openEngine(files.LogsDir, logs); err != nil {
		return err
	}
	s.raftLogs = raftlog.NewEngine(s.logs, s.must, func() { s.scrubber.logsChanged.Store(true) })
	data := s.dataOptions()
	data.Cache = cache
	if s.data, err = s.openEngine(files.DataDir, data); err != nil {
		return err
	}
	return s.markers.Sync()
}

func (s *Store) openEngine(dir string, options *pebble.Options) (*pebble.DB, error) {
	options.ErrorIfNotExists = options.ErrorIfNotExists || s.markers.Knows(dir)
	db, err := pebble.Open(s.path(dir), options)
	if err != nil {
		return nil, s.condemn(whyNotOpened(dir, err))
	}
	return db, nil
}

func memtableBytes(options Options, share float64) uint64 {
	return min(uint64(share*float64(options.MemoryBytes)), maxMemtableBytes)
}

func (s *Store) dataOptions() *pebble.Options {
	options := s.engineOptions(dataMemtableShare)
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionFastest })
	options.EnsureDefaults()
	return options
}

func (s *Store) engineOptions(memtableShare float64) *pebble.Options {
	memtableBytes := memtableBytes(s.options, memtableShare)
	return &pebble.Options{
		FS:                 s.markers,
		FormatMajorVersion: pebble.FormatValueSeparation,
		Logger:             engineLogger{s},
		MemTableSize:       memtableBytes,
		// When flushes or compactions fall behind, writers wait.
		MemTableStopWritesThreshold: 3,
		L0StopWritesThreshold:       24,
		LBaseMaxBytes:               int64(4 * memtableBytes),
		EventListener: &pebble.EventListener{
			BackgroundError: s.backgroundError,
			DataCorruption:  s.damagedTable,
		},
	}
}

// backgroundError is told of a failed flush or compaction, which Pebble tries again
// for ever. Damage that no checksum showed, such as keys out of order, comes only here.
func (s *Store) backgroundError(err error) {
	if pebble.IsCorruptionError(err) {
		s.must(err)
	}
	s.options.Logger.Error("storage background work failed", "error", err)
}

func (s *Store) path(name string) string { return s.options.FS.PathJoin(s.options.Dir, name) }

// engineLogger passes Pebble's log on to ours.
type engineLogger struct{ store *Store }

func (l engineLogger) Infof(format string, args ...any) {
	l.store.options.Logger.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

func (l engineLogger) Errorf(format string, args ...any) {
	l.store.options.Logger.Error("pebble", "message", fmt.Sprintf(format, args...))
}

func (l engineLogger) Fatalf(format string, args ...any) {
	for _, arg := range args {
		if err, ok := arg.(error); ok && pebble.IsCorruptionError(err) {
			l.store.must(err)
		}
	}
	l.store.must(fmt.Errorf(format, args...))
}
