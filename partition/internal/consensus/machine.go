package consensus

import (
	"io"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// StateMachine is what a group's committed entries are applied to.
type StateMachine interface {
	// State returns what has been applied and stored. Any goroutine may call it.
	State() State
	// Apply applies entries and returns an outcome for each, which Propose passes on. One
	// goroutine calls it, and reuses the slice. It must call the group's Notify once State has changed.
	Apply([]Entry) []any
}

// State is how far a state machine has come. Applied is 0 for an empty replica, which only votes until
// it is sent a snapshot.
type State struct {
	keyspace.Descriptor
	Applied     keyspace.Index
	AppliedTerm keyspace.Term
}

// Entry is an entry of the log: a change of members if Members is set, and otherwise a proposal.
type Entry struct {
	Index   keyspace.Index
	Term    keyspace.Term
	Data    []byte
	Members []keyspace.Replica
}

func entryOf(stored *raft.Log) Entry {
	entry := Entry{Index: keyspace.Index(stored.Index), Term: keyspace.Term(stored.Term), Data: stored.Data}
	if stored.Type == raft.LogConfiguration {
		entry.Members = replicasOf(raft.DecodeConfiguration(stored.Data))
	}
	return entry
}

// raftFSM presents a StateMachine to raft.
type raftFSM struct {
	machine StateMachine
	batch   []Entry
}

// A plain FSM would never see the configuration entries.
var _ raft.BatchingFSM = (*raftFSM)(nil)

func (f *raftFSM) ApplyBatch(entries []*raft.Log) []any {
	f.batch = f.batch[:0]
	for _, entry := range entries {
		f.batch = append(f.batch, entryOf(entry))
	}
	defer clear(f.batch) // so that the entries' data can be freed
	return f.machine.Apply(f.batch)
}

func (f *raftFSM) Apply(entry *raft.Log) any { return f.ApplyBatch([]*raft.Log{entry})[0] }

func (*raftFSM) Snapshot() (raft.FSMSnapshot, error) { return nil, errNoRaftSnapshots }
func (*raftFSM) Restore(io.ReadCloser) error         { return errNoRaftSnapshots }
