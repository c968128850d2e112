package storage

import (
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
)

// Shares of the node's memory budget. Pebble charges memtables to the cache, so
// the cache's size bounds all three.
const (
	cacheShare        = 0.4
	dataMemtableShare = 1.0 / 16
	logMemtableShare  = 1.0 / 32
	maxMemtableBytes  = 128 << 20
)

const (
	dataDir   = "data"
	logsDir   = "logs"
	intakeDir = "incoming"
)

func (s *Store) openEngines() (err error) {
	fsys := s.options.FS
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
	logs.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionNone })
	if s.logs, err = pebble.Open(s.path(logsDir), logs); err != nil {
		return err
	}
	data := s.dataOptions()
	data.Cache = cache
	s.data, err = pebble.Open(s.path(dataDir), data)
	return err
}

func (s *Store) dataOptions() *pebble.Options {
	options := s.engineOptions(dataMemtableShare)
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionFastest })
	options.EnsureDefaults()
	return options
}

func (s *Store) engineOptions(memtableShare float64) *pebble.Options {
	memtableBytes := min(uint64(memtableShare*float64(s.options.MemoryBytes)), maxMemtableBytes)
	return &pebble.Options{
		FS:                 s.options.FS,
		FormatMajorVersion: pebble.FormatValueSeparation,
		Logger:             engineLogger{s},
		MemTableSize:       memtableBytes,
		// When flushes or compactions fall behind, writers wait.
		MemTableStopWritesThreshold: 3,
		L0StopWritesThreshold:       24,
		LBaseMaxBytes:               int64(4 * memtableBytes),
		EventListener: &pebble.EventListener{
			BackgroundError: func(err error) { s.options.Logger.Error("storage background work failed", "error", err) },
			DataCorruption:  func(info pebble.DataCorruptionInfo) { s.must(fmt.Errorf("%s is corrupt: %w", info.Path, info.Details)) },
		},
	}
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
	l.store.must(fmt.Errorf(format, args...))
}
