package raftlog

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	entryHeaderBytes = 9 // the term and the type
	// entryOverheadBytes is counted for each entry beside its data, so that a
	// limit in bytes also bounds the number of entries.
	entryOverheadBytes = 64
	maxTailBytes       = 2 << 20
	// keptBytes is the most data that the last entry may have to stay in memory for good.
	keptBytes = 256
)

// Log is one replica's raft log. It implements raft.LogStore.
type Log struct {
	engine *Engine
	prefix []byte

	// writeMu orders writes, so that mu is never held while the disk syncs.
	writeMu sync.Mutex
	mu      sync.Mutex
	// The log holds len(entries) entries, from first on.
	first    keyspace.Index
	entries  []summary
	lastTerm keyspace.Term
	// endBytes is the offset at which the next entry will begin.
	endBytes int64
	// tail caches the last entries, which raft reads back to replicate and apply.
	tail      []*raft.Log
	tailBytes int
}

// summary is what a log keeps in memory of each entry.
type summary struct {
	// offsetBytes is the size of the entries before this one, truncated ones included.
	offsetBytes int64
	fingerprint Fingerprint
}

// OpenLog returns a replica's log, which may be empty.
func (e *Engine) OpenLog(id keyspace.PartitionID, replica keyspace.ReplicaID) *Log {
	l := &Log{engine: e, prefix: replicaKey(entryPrefix, id, replica)}
	for key, stored := range e.db.Rows(l.prefix) {
		l.note(l.parse(binary.BigEndian.Uint64(key[len(l.prefix):]), stored))
	}
	return l
}

func (l *Log) key(index uint64) []byte {
	return binary.BigEndian.AppendUint64(slices.Clip(l.prefix), index)
}

func (l *Log) parse(index uint64, stored []byte) *raft.Log {
	if len(stored) < entryHeaderBytes {
		l.engine.db.Must(fmt.Errorf("log entry %d is cut short", index))
	}
	return &raft.Log{Index: index, Term: binary.BigEndian.Uint64(stored), Type: raft.LogType(stored[8]), Data: stored[entryHeaderBytes:]}
}

func (l *Log) next() keyspace.Index { return l.first + keyspace.Index(len(l.entries)) }

// note counts an entry that has been stored.
func (l *Log) note(entry *raft.Log) {
	if len(l.entries) == 0 {
		l.first = keyspace.Index(entry.Index)
	}
	if keyspace.Index(entry.Index) != l.next() {
		l.engine.db.Must(fmt.Errorf("log entry %d follows entry %d", entry.Index, l.next()-1))
	}
	l.entries = append(l.entries, summary{l.endBytes, FingerprintOf(keyspace.Term(entry.Term), entry.Data)})
	l.endBytes += int64(len(entry.Data) + entryOverheadBytes)
	l.lastTerm = keyspace.Term(entry.Term)
}

// Last returns the index and term of the last entry, or zeros.
func (l *Log) Last() (keyspace.Index, keyspace.Term) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.entries) == 0 {
		return 0, 0
	}
	return l.next() - 1, l.lastTerm
}

// Fingerprint returns the fingerprint of an entry, or 0 if the log does not hold it.
func (l *Log) Fingerprint(index keyspace.Index) Fingerprint {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index < l.first || index >= l.next() {
		return 0
	}
	return l.entries[index-l.first].fingerprint
}

// LastIndex implements raft.LogStore.
func (l *Log) LastIndex() (uint64, error) {
	index, _ := l.Last()
	return uint64(index), nil
}

// FirstIndex implements raft.LogStore.
func (l *Log) FirstIndex() (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.entries) == 0 {
		return 0, nil
	}
	return uint64(l.first), nil
}

// GetLog implements raft.LogStore, which needs ErrLogNotFound unwrapped.
func (l *Log) GetLog(index uint64, entry *raft.Log) error {
	l.mu.Lock()
	held := l.first <= keyspace.Index(index) && keyspace.Index(index) < l.next()
	if held && len(l.tail) > 0 && index >= l.tail[0].Index {
		*entry = *l.tail[index-l.tail[0].Index]
		l.mu.Unlock()
		return nil
	}
	l.mu.Unlock()
	if held {
		if stored := l.engine.db.Value(l.key(index)); stored != nil {
			*entry = *l.parse(index, stored)
			return nil
		}
	}
	return raft.ErrLogNotFound
}

// StoreLog implements raft.LogStore.
func (l *Log) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore. The entries are durable when it returns.
func (l *Log) StoreLogs(entries []*raft.Log) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.engine.commit(l.batchOf(entries))
	l.remember(entries)
	return nil
}

// BeginLogs is StoreLogs, but returns before the entries are durable. Before the log shows the entries to
// anyone, it calls begun with a channel that is closed once they are durable.
func (l *Log) BeginLogs(entries []*raft.Log, begun func(synced <-chan struct{})) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	begun(l.engine.begin(l.batchOf(entries)))
	l.remember(entries)
}

func (l *Log) batchOf(entries []*raft.Log) *pebble.Batch {
	b := l.engine.db.NewBatch()
	for _, entry := range entries {
		op := b.SetDeferred(len(l.prefix)+8, entryHeaderBytes+len(entry.Data))
		binary.BigEndian.PutUint64(op.Key[copy(op.Key, l.prefix):], entry.Index)
		binary.BigEndian.PutUint64(op.Value, entry.Term)
		op.Value[8] = byte(entry.Type)
		copy(op.Value[entryHeaderBytes:], entry.Data)
		l.engine.db.Must(op.Finish())
	}
	return b
}

func (l *Log) remember(entries []*raft.Log) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, entry := range entries {
		l.note(entry)
		l.tail = append(l.tail, &raft.Log{Index: entry.Index, Term: entry.Term, Type: entry.Type, Data: entry.Data})
		l.tailBytes += len(entry.Data) + entryOverheadBytes
	}
	for l.tailBytes > maxTailBytes {
		l.uncacheOldest()
	}
}

func (l *Log) uncacheOldest() {
	l.tailBytes -= len(l.tail[0].Data) + entryOverheadBytes
	l.tail[0] = nil
	l.tail = l.tail[1:]
}

// Uncache frees the memory of the entries below an index. A small last entry stays, since an idle
// leader's raft reads it again and again.
func (l *Log) Uncache(below keyspace.Index) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.tail) > 0 && keyspace.Index(l.tail[0].Index) < below {
		if last := l.tail[0]; len(l.tail) == 1 && len(last.Data) <= keptBytes {
			last.Data = slices.Clone(last.Data) // it may point into a whole frame
			l.tail = []*raft.Log{last}
			return
		}
		l.uncacheOldest()
	}
}

// DeleteRange implements raft.LogStore. Raft takes no snapshots of its own here,
// so it only ever removes a conflicting end of the log.
func (l *Log) DeleteRange(from, _ uint64) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	var before raft.Log // stays zero if no entry remains
	_ = l.GetLog(from-1, &before)
	b := l.engine.db.NewBatch()
	l.engine.db.Must(b.DeleteRange(l.key(from), l.key(math.MaxUint64), nil))
	l.engine.commit(b)
	l.engine.db.NeedsScrub.Store(true)

	l.mu.Lock()
	defer l.mu.Unlock()
	if kept := l.countBelow(keyspace.Index(from)); kept < len(l.entries) {
		l.entries, l.endBytes = l.entries[:kept], l.entries[kept].offsetBytes
	}
	l.lastTerm, l.tail, l.tailBytes = keyspace.Term(before.Term), nil, 0
	return nil
}

// Truncate removes the entries below an index, but never the last one. What they
// did to the records must have been synced.
func (l *Log) Truncate(below keyspace.Index) {
	l.Uncache(below)
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.mu.Lock()
	from, removed := l.first, min(l.countBelow(below), max(len(l.entries)-1, 0))
	to := from + keyspace.Index(removed)
	l.first, l.entries = to, l.entries[removed:]
	l.mu.Unlock()
	if removed > 0 {
		l.engine.db.Must(l.engine.db.DeleteRange(l.key(uint64(from)), l.key(uint64(to)), pebble.NoSync))
		l.engine.db.NeedsScrub.Store(true)
	}
}

// countBelow returns how many of the log's entries are below an index. The caller holds mu.
func (l *Log) countBelow(index keyspace.Index) int {
	return int(min(max(index, l.first), l.next()) - l.first)
}

// Bytes returns the size of the log.
func (l *Log) Bytes() int64 { return l.BytesFrom(0) }

// BytesFrom returns the size of the entries from an index on.
func (l *Log) BytesFrom(index keyspace.Index) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := l.countBelow(index); i < len(l.entries) {
		return l.endBytes - l.entries[i].offsetBytes
	}
	return 0
}

// Fitting returns the lowest index from which the log takes at most limitBytes.
func (l *Log) Fitting(limitBytes int64) keyspace.Index {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.first + keyspace.Index(sort.Search(len(l.entries), func(i int) bool { return l.endBytes-l.entries[i].offsetBytes <= limitBytes }))
}
