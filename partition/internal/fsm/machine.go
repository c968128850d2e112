// Package fsm applies a partition's log entries. What it does depends on the
// entry and on replicated state alone, so every replica ends up the same: it uses
// no clock, randomness or setting. It knows nothing of raft or of other replicas.
package fsm

import (
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/dedup"
	"github.com/heatsink-kv/heatsink/partition/internal/feed"
	"github.com/heatsink-kv/heatsink/storage"
)

// Machine is one replica's state, with the changes that it has yet to commit. One
// goroutine uses it.
type Machine struct {
	State
	// Replica is this node's id within the partition.
	Replica keyspace.ReplicaID
	// FirstLeader is the node that a split has named to lead this partition. It is never stored, so
	// it is set only for a replica that the split itself starts.
	FirstLeader keyspace.NodeID
	// Feed is what the replica inherits from a split or a snapshot, if anything. The machine never uses it.
	Feed *feed.Feed
	// Txns is the part of the machine that other goroutines may read.
	Txns *Txns
	// rules is the protocol of the entry that is being applied.
	rules   version.Protocol
	dedup   dedup.Table
	records records
	salter  salter
	steps   transactor

	// leaving holds the salts of a split's child, until it is seeded.
	leaving []*peerpb.SaltRecord
}

// Effects sums up a commit, for the replica's housekeeping.
type Effects struct {
	// WrittenBytes counts keys and values, overwritten and deleted ones too.
	WrittenBytes int64
	// RemovedBytes is the part of WrittenBytes that was deleted or swept.
	RemovedBytes int64
	// FirstExpiry is the earliest expiry written, or 0.
	FirstExpiry storage.Timestamp
	// Changed has the addresses whose records were written or removed, other than by Clear.
	Changed []keyspace.Address
}

// New returns a machine with an empty deduplication table. Nothing is stored until Commit.
func New(store *storage.Store, replica keyspace.ReplicaID, state State) *Machine {
	m := &Machine{State: state, Replica: replica, Txns: new(Txns)}
	m.Txns.Unversioned.since = state.Applied
	m.records = records{State: &m.State, batch: store.NewBatch(), unversioned: &m.Txns.Unversioned}
	m.salter.records = &m.records
	m.steps = transactor{salter: &m.salter, Txns: m.Txns}
	return m
}

// Load returns a partition's machine as of a view, or nil if the node has no data
// for it.
func Load(store *storage.Store, view *storage.View, id keyspace.PartitionID) *Machine {
	stored, pages := view.Replica(id)
	if stored == nil {
		return nil
	}
	m := New(store, keyspace.ReplicaID(stored.Replica), StateFrom(stored.State))
	m.joinDedup(pages...)
	m.Txns.load(view, m.Range)
	return m
}

func (m *Machine) joinDedup(pages ...*peerpb.DedupPage) {
	if err := m.dedup.Join(pages...); err != nil {
		panic(fmt.Sprintf("partition %d at index %d: %v", m.ID, m.Applied, err))
	}
}

// Dedup returns the whole deduplication table.
func (m *Machine) Dedup() *peerpb.DedupPage { return m.dedup.Whole() }

// Advance begins an entry, whose command may be nil. The calls that follow apply the entry's content.
func (m *Machine) Advance(index keyspace.Index, term keyspace.Term, command *peerpb.Command) {
	m.Applied, m.AppliedTerm, m.rules = index, term, version.Stored(command.GetVersion())
	m.records.loadedBytes = 0
	// The replicas of a frozen partition are absorbed at different indexes, so nothing that a merge
	// takes from them may change while they are frozen.
	if m.Frozen == nil {
		m.tellTime(storage.Timestamp(command.GetTime()), clock.Epoch(command.GetClockEpoch()))
	}
}

// SetReplicas applies a change of membership.
func (s *State) SetReplicas(replicas []keyspace.Replica) {
	s.Replicas = slices.Clone(replicas)
	s.Epoch++
}

// Commit stores the records, the deduplication table and the applied index in one batch,
// so a crash keeps all or none.
func (m *Machine) Commit(sync bool) Effects {
	m.saveInto(m.records.batch)
	m.records.batch.Commit(sync)
	m.Txns.publish()
	effects := m.records.effects
	m.records.effects, m.salter.changed = Effects{}, false
	return effects
}

func (m *Machine) saveInto(b *storage.Batch) {
	pages, last := m.dedup.Save()
	if last != nil {
		b.SetDedupPage(m.ID, pages-1, last)
	}
	b.SetReplica(&peerpb.StoredReplica{Replica: uint64(m.Replica), State: m.Proto(), DedupPages: pages})
}

func (r *records) noteExpiry(at storage.Timestamp) {
	if at != 0 && (r.effects.FirstExpiry == 0 || at < r.effects.FirstExpiry) {
		r.effects.FirstExpiry = at
	}
}

// Pending returns the record at an address as the next Commit would leave it.
func (m *Machine) Pending(address keyspace.Address) (storage.Record, bool) {
	return m.records.batch.Get(address)
}
