// Package raftlog keeps the raft logs and votes of all replicas of a node in one Pebble instance, in
// which appends that come at the same time share one sync. An entry or a vote is durable when the call
// that stores it returns, except with Log.BeginLogs. The package does not open Pebble, and does not
// decide when a log is truncated.
package raftlog

import (
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/histogram"
	"github.com/heatsink-kv/heatsink/storage/internal/engine"
)

// These are the first bytes of the keys, and are part of the disk format.
const (
	entryPrefix = 'l' // partition, replica, index → log entry
	votePrefix  = 'v' // partition, replica → term and vote
	unusedKey   = 'n' // AdvanceSynced deletes it
)

// Engine holds all logs and votes. It is safe for concurrent use.
type Engine struct {
	db *engine.DB

	mu sync.Mutex
	// newest is the last sync that was asked for. Writes can join it while joinable is set.
	newest   *sharedSync
	joinable bool
	// waiting counts the writes that are not durable yet. progress is when a sync last finished, or
	// when the first of those writes began.
	waiting  int
	progress time.Time
	counts   SyncCounts

	// durations needs no lock.
	durations histogram.Histogram
	synced    atomic.Uint64 // a Sequence; it is stored under mu
}

// NewEngine keeps logs and votes in an open instance.
func NewEngine(db *engine.DB) *Engine { return &Engine{db: db} }

// Drop removes the logs and votes of replicas that have a tombstone, in some partitions or, given none, in all.
func (e *Engine) Drop(buried func(keyspace.PartitionID, keyspace.ReplicaID) bool, only ...keyspace.PartitionID) {
	votes := [][]byte{{votePrefix}}
	if len(only) > 0 {
		votes = nil
	}
	for _, id := range only {
		votes = append(votes, engine.PartitionKey(votePrefix, id))
	}
	b := e.db.NewBatch()
	for _, prefix := range votes {
		for key := range e.db.Rows(prefix) {
			id, replica := keyspace.PartitionID(binary.BigEndian.Uint64(key[1:])), keyspace.ReplicaID(binary.BigEndian.Uint64(key[9:]))
			if buried(id, replica) {
				entries := replicaKey(entryPrefix, id, replica)
				e.db.Must(b.DeleteRange(entries, keyspace.PrefixEnd(entries), nil))
				e.db.Must(b.Delete(key, nil))
			}
		}
	}
	e.db.Must(b.Commit(pebble.NoSync))
	e.db.Must(b.Close())
	e.db.NeedsScrub.Store(true)
}

func replicaKey(prefix byte, id keyspace.PartitionID, replica keyspace.ReplicaID) []byte {
	return binary.BigEndian.AppendUint64(engine.PartitionKey(prefix, id), uint64(replica))
}
