// Package raftlog keeps the raft logs and votes of all replicas of a node in one Pebble instance, in
// which appends that come at the same time share one sync. An entry or a vote is durable when the call
// that stores it returns, except with Log.BeginLogs. The package does not open Pebble, and does not
// decide when a log is truncated.
package raftlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// These are the first bytes of the keys, and are part of the disk format.
const (
	entryPrefix = 'l' // partition, replica, index → log entry
	votePrefix  = 'v' // partition, replica → term and vote
	unusedKey   = 'n' // AdvanceSynced deletes it
)

// Engine holds all logs and votes. It is safe for concurrent use.
type Engine struct {
	db      *pebble.DB
	must    func(error)
	removed func()

	syncMu sync.Mutex
	// syncing counts the writes under way, and progress is when one last finished or the first began.
	syncing  int
	progress time.Time
	synced   atomic.Uint64 // a Sequence; it is stored under syncMu
}

// NewEngine uses an open instance. It passes every result of I/O to must, which does not return from
// an error. It calls removed after it has deleted entries, whose values may still be in the files.
func NewEngine(db *pebble.DB, must func(error), removed func()) *Engine {
	return &Engine{db: db, must: must, removed: removed}
}

// Drop removes the logs and votes of the buried replicas of some partitions or, given none, of all.
func (e *Engine) Drop(buried func(keyspace.PartitionID, keyspace.ReplicaID) bool, only ...keyspace.PartitionID) {
	votes := [][]byte{{votePrefix}}
	if len(only) > 0 {
		votes = nil
	}
	for _, id := range only {
		votes = append(votes, partitionKey(votePrefix, id))
	}
	b := e.db.NewBatch()
	for _, prefix := range votes {
		it := e.iterate(prefix)
		for it.First(); it.Valid(); it.Next() {
			id := keyspace.PartitionID(binary.BigEndian.Uint64(it.Key()[1:]))
			replica := keyspace.ReplicaID(binary.BigEndian.Uint64(it.Key()[9:]))
			if buried(id, replica) {
				entries := replicaKey(entryPrefix, id, replica)
				e.must(b.DeleteRange(entries, keyspace.PrefixEnd(entries), nil))
				e.must(b.Delete(it.Key(), nil))
			}
		}
		e.must(it.Close())
	}
	e.must(b.Commit(pebble.NoSync))
	e.must(b.Close())
	e.removed()
}

// get returns a copy of a value, or nil if the key is absent.
func (e *Engine) get(key []byte) []byte {
	value, closer, err := e.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	}
	e.must(err)
	value = bytes.Clone(value)
	e.must(closer.Close())
	return value
}

func (e *Engine) iterate(prefix []byte) *pebble.Iterator {
	it, err := e.db.NewIter(&pebble.IterOptions{LowerBound: prefix, UpperBound: keyspace.PrefixEnd(prefix)})
	e.must(err)
	return it
}

func partitionKey(prefix byte, id keyspace.PartitionID) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, 25), prefix), uint64(id))
}

func replicaKey(prefix byte, id keyspace.PartitionID, replica keyspace.ReplicaID) []byte {
	return binary.BigEndian.AppendUint64(partitionKey(prefix, id), uint64(replica))
}
