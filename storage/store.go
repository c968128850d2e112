// Package storage is a node's disk: the records, raft logs and votes of all its
// replicas, on Pebble.
//
// Logs and votes are in one Pebble instance (package raftlog), which syncs every append and vote.
// Records and replica state are in another, and are synced only on request: what
// a crash takes from there is applied again from the logs. Keeping the two apart
// lets most log entries be dropped before they are ever flushed or compacted.
//
// A node cannot go on with a disk that fails, so once the store is open, reads and
// writes of Pebble return no I/O errors. They call Options.Fatal. A disk that is
// merely full is no failure (package diskspace), and a corrupt one is marked (damage.go) and
// quarantined (quarantine.go). The files are private to the user (private.go), and deleted
// values leave them within a bounded time (scrub.go).
//
// The package serves the rest of Heatsink and is of no use to applications.
package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/storage/internal/diskspace"
	"github.com/heatsink-kv/heatsink/storage/internal/integrity"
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

// Store is an open data directory. It is safe for concurrent use.
type Store struct {
	options  Options
	lock     io.Closer
	data     *pebble.DB
	logs     *pebble.DB
	raftLogs *raftlog.Engine // over logs
	intakes  atomic.Uint64   // names the files of incoming snapshots

	formatMu sync.Mutex
	format   version.Protocol

	space      *diskspace.Monitor
	markers    *integrity.FS
	scrubber   scrubber
	condemning sync.Mutex // held while the store is marked as damaged
	stop       context.CancelFunc
	workers    sync.WaitGroup
}

// Open opens a data directory, and creates it if it is missing or empty. The
// error may hold a *Damage.
func Open(options Options) (*Store, error) {
	options = options.withDefaults()
	lock, err := lockDirectory(options.FS, options.Dir)
	if err != nil {
		return nil, err
	}
	if _, onDisk := options.FS.(privateFS); onDisk {
		if err := makePrivate(options.Dir); err != nil {
			options.Logger.Warn("could not close all of the data directory to other users; make kvd's user its owner", "error", err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Store{options: options, lock: lock, space: newSpace(options), stop: stop}
	s.scrubber.init(s)
	s.space.Measure()
	if s.format, err = readFormat(options.FS, options.Dir); err == nil {
		err = s.openEngines()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open data directory %s: %w", options.Dir, err), s.Close())
	}
	s.space.SetWaiting(true)
	s.workers.Go(func() { s.space.Watch(ctx) })
	s.workers.Go(func() { s.compactWhileFull(ctx) })
	s.workers.Go(func() { s.scrubber.run(ctx) })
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

// Close closes the store. All views and batches must be finished.
func (s *Store) Close() error {
	s.StopWaiting()
	s.stop()
	s.workers.Wait()
	var errs []error
	for _, db := range []*pebble.DB{s.data, s.logs} {
		if db != nil {
			errs = append(errs, db.Close())
		}
	}
	if s.markers != nil {
		errs = append(errs, s.markers.Close())
	}
	return errors.Join(append(errs, s.lock.Close())...)
}

// Sync makes every batch committed so far durable.
func (s *Store) Sync() { s.must(s.data.LogData(nil, pebble.Sync)) }

// Logs returns the raft logs and votes.
func (s *Store) Logs() *raftlog.Engine { return s.raftLogs }

// DropLogs removes the logs and votes of the buried replicas of some partitions or, given none, of
// all. It is called after the tombstone is written, so a crash in between leaves only garbage for the next call.
func (s *Store) DropLogs(only ...keyspace.PartitionID) { s.raftLogs.Drop(s.Buried, only...) }

// Local returns one of the node's own records, or nil.
func (s *Store) Local(name string) []byte { return s.get(localKey(name)) }

// SetLocal durably sets one of the node's own records.
func (s *Store) SetLocal(name string, value []byte) {
	s.must(s.data.Set(localKey(name), value, pebble.Sync))
}

// get returns a copy of a value, or nil if the key is absent.
func (s *Store) get(key []byte) []byte {
	value, closer, err := s.data.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	}
	s.must(err)
	value = bytes.Clone(value)
	s.must(closer.Close())
	return value
}

func (s *Store) iterate(within span) *pebble.Iterator {
	it, err := s.data.NewIter(&pebble.IterOptions{LowerBound: within.from, UpperBound: within.to})
	s.must(err)
	return it
}

func (s *Store) value(it *pebble.Iterator) []byte {
	value, err := it.ValueAndErr()
	s.must(err)
	return value
}

func (s *Store) must(err error) {
	if err != nil {
		s.stop() // Pebble panics if the scrubber has it rotate a log that has failed
		s.options.Fatal(s.condemn(err))
		panic(fmt.Sprintf("storage: Fatal returned after %v", err))
	}
}
