package raftlog

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// The keys under which hashicorp/raft keeps its term and vote.
const (
	currentTermKey = "CurrentTerm"
	voteTermKey    = "LastVoteTerm"
	candidateKey   = "LastVoteCand"
)

// Votes is one replica's term and vote. It implements raft.StableStore.
//
// Raft stores a vote in two calls, the term and then the candidate. A crash between
// them would turn the previous vote into one for the new term, without the check
// of the candidate's log. So the first call is only noted, and the second writes both.
type Votes struct {
	engine *Engine
	key    []byte

	mu           sync.Mutex
	term         uint64
	voteTerm     uint64
	nextVoteTerm uint64
	candidate    []byte
}

// OpenVotes returns a replica's votes. Its term is at least floor, the term of the
// state that it starts from; a stored term or vote is never lowered.
func (e *Engine) OpenVotes(id keyspace.PartitionID, replica keyspace.ReplicaID, floor keyspace.Term) *Votes {
	v := &Votes{engine: e, key: replicaKey(votePrefix, id, replica)}
	stored := e.db.Value(v.key)
	if len(stored) >= 16 {
		v.term, v.voteTerm = binary.BigEndian.Uint64(stored), binary.BigEndian.Uint64(stored[8:])
	}
	if len(stored) > 16 {
		v.candidate = stored[16:]
	}
	v.term = max(v.term, uint64(floor))
	if stored == nil {
		// Drop finds a replica's log by this key. The sync of the log's first entry makes it durable.
		e.db.Must(e.db.Set(v.key, make([]byte, 16), pebble.NoSync))
	}
	return v
}

// GetUint64 implements raft.StableStore.
func (v *Votes) GetUint64(key []byte) (uint64, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch string(key) {
	case currentTermKey:
		return v.term, nil
	case voteTermKey:
		return v.voteTerm, nil
	}
	return 0, unknownKey(key)
}

// SetUint64 implements raft.StableStore.
func (v *Votes) SetUint64(key []byte, value uint64) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch string(key) {
	case currentTermKey:
		if value != v.term {
			v.term = value
			v.write()
		}
	case voteTermKey:
		v.nextVoteTerm = value
	default:
		return unknownKey(key)
	}
	return nil
}

// Get implements raft.StableStore.
func (v *Votes) Get(key []byte) ([]byte, error) {
	if string(key) != candidateKey {
		return nil, unknownKey(key)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.candidate, nil
}

// Set implements raft.StableStore.
func (v *Votes) Set(key, value []byte) error {
	if string(key) != candidateKey {
		return unknownKey(key)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.voteTerm, v.candidate = v.nextVoteTerm, value
	v.write()
	return nil
}

func (v *Votes) write() {
	stored := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, v.term), v.voteTerm)
	b := v.engine.db.NewBatch()
	v.engine.db.Must(b.Set(v.key, append(stored, v.candidate...), nil))
	v.engine.commit(b)
}

func unknownKey(key []byte) error { return fmt.Errorf("raft asked for the unknown stable key %q", key) }
