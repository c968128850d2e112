// Package storage is a node's disk: the records, raft logs and votes of all its
// replicas, on Pebble.
//
// Logs and votes are in one Pebble instance (package raftlog), which syncs every append and vote.
// Records and replica state are in another, which is synced only on request: whatever
// a crash takes from it is applied again from the logs. Keeping the two apart
// lets most log entries be dropped before they are ever flushed or compacted.
//
// A node cannot go on with a disk that fails. So once the store is open, reads and writes
// return no I/O errors, and call Options.Fatal instead. A full disk does not count as a failure
// (package diskspace). A corrupt store is marked (damage.go) and later quarantined
// (quarantine.go). Only the user can read the files (private.go), and deleted values leave
// them within a bounded time (scrub.go).
//
// The package serves the rest of Heatsink and is of no use to applications.
package storage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/internal/diskspace"
	"github.com/heatsink-kv/heatsink/storage/internal/engine"
	"github.com/heatsink-kv/heatsink/storage/internal/files"
	"github.com/heatsink-kv/heatsink/storage/internal/integrity"
	"github.com/heatsink-kv/heatsink/storage/internal/recordcache"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// Options says where and how a store is opened.
type Options struct {
	Dir string
	// FS is the file system; nil means the real one.
	FS vfs.FS
	// MemoryBytes is the node's whole budget, of which the store takes its share.
	MemoryBytes int64
	// MaxDiskBytes, if set, is taken for the size of the disk.
	MaxDiskBytes int64
	Logger       *slog.Logger
	// Fatal is called when the disk fails or turns out to have a *Damage, and must
	// not return. By default the error is logged and the process exits.
	Fatal func(error)
}

// These are the values of Store.Space.Room that callers tell apart.
const (
	// Ample means that there is room for a snapshot as well as for writes.
	Ample = diskspace.Ample
	// Full means that no data may be added.
	Full = diskspace.Full
)

// Store is an open data directory. It is safe for concurrent use.
type Store struct {
	Dir *Directory
	// Space measures the free space, as far as Options.MaxDiskBytes lets the store use it.
	Space *diskspace.Monitor

	options    Options
	markers    *integrity.FS
	data, logs *engine.DB
	raftLogs   *raftlog.Engine
	// records caches single records of data. Whatever changes a record must tell it.
	records *recordcache.Cache
	intakes atomic.Uint64 // numbers the files of incoming snapshots

	failures *failureHandler
	scrubber scrubber
	workers  sync.WaitGroup
}

// Open opens a data directory, and creates it if it is missing or empty. The
// error may hold a *Damage.
func Open(options Options) (_ *Store, err error) {
	options = options.withDefaults()
	s := &Store{options: options, Space: options.newSpace(), records: recordcache.New(int64(RecordCacheShare * float64(options.MemoryBytes)))}
	if s.Dir, err = lockDirectory(s.Space); err != nil {
		return nil, err
	}
	if _, onDisk := options.FS.(privateFS); onDisk {
		if err := makePrivate(options.Dir); err != nil {
			options.Logger.Warn("could not close all of the data directory to other users; make kvd's user its owner", "error", err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	s.failures = &failureHandler{dir: s.Dir.Dir, logger: options.Logger, fatal: options.Fatal, stopWorkers: stop}
	s.Space.Measure()
	if err := s.openEngines(); err != nil {
		return nil, errors.Join(fmt.Errorf("open data directory %s: %w", options.Dir, err), s.Close())
	}
	s.Space.SetWaiting(true)
	s.scrubber.data, s.scrubber.logs = s.data, s.logs
	s.workers.Go(func() { s.Space.Watch(ctx) })
	s.workers.Go(func() { compactWhileFull(ctx, s.Space, options.Logger, s.logs, s.data) })
	s.workers.Go(func() { s.scrubber.run(ctx, options.Logger) })
	return s, nil
}

func (o Options) withDefaults() Options {
	if o.FS == nil {
		o.FS = privateFS{vfs.Default}
	}
	if o.Logger == nil {
		o.Logger = slog.Default()
	}
	if o.MemoryBytes <= 0 {
		o.MemoryBytes = 768 << 20
	}
	if o.Fatal == nil {
		o.Fatal = func(err error) {
			o.Logger.Error("the disk failed, so this node stops", "dir", o.Dir, "error", err)
			os.Exit(1)
		}
	}
	return o
}

func (o Options) dir() files.Dir { return files.Dir{FS: o.FS, Path: o.Dir} }

func (o Options) newSpace() *diskspace.Monitor {
	return diskspace.NewMonitor(diskspace.Config{Dir: o.dir(), MaxBytes: o.MaxDiskBytes, MemtableBytes: o.memtableBytes(dataMemtableShare), Logger: o.Logger})
}

// Close closes the store. All views and batches must be finished.
func (s *Store) Close() error {
	s.Space.SetWaiting(false)
	s.failures.stopWorkers()
	s.workers.Wait()
	if s.raftLogs != nil {
		s.raftLogs.AwaitSyncs()
	}
	var errs []error
	for _, db := range []*engine.DB{s.data, s.logs} {
		if db != nil {
			errs = append(errs, db.Close())
		}
	}
	if s.markers != nil {
		errs = append(errs, s.markers.Close())
	}
	return errors.Join(append(errs, s.Dir.lock.Close())...)
}

// Sync makes every batch committed so far durable.
func (s *Store) Sync() { s.must(s.data.LogData(nil, pebble.Sync)) }

// Logs returns the raft logs and votes.
func (s *Store) Logs() *raftlog.Engine { return s.raftLogs }

// DropLogs removes the logs and votes of replicas that have a tombstone, in some partitions or, given none,
// in all. A crash between writing a tombstone and this call leaves only garbage, which the next call removes.
func (s *Store) DropLogs(only ...keyspace.PartitionID) { s.raftLogs.Drop(s.Buried, only...) }

// Local returns one of the node's own records, or nil.
func (s *Store) Local(name string) []byte { return s.data.Value(localKey(name)) }

// SetLocal durably sets one of the node's own records.
func (s *Store) SetLocal(name string, value []byte) {
	s.must(s.data.Set(localKey(name), value, pebble.Sync))
}

// GiveUp treats the store as damaged although its files are sound, and does not return. With keep, it
// marks the store as one that may hold writes which no other store has.
func (s *Store) GiveUp(cause string, keep bool) { s.must(&Damage{cause: cause, keep: keep}) }

func (s *Store) must(err error) { s.failures.must(err) }
