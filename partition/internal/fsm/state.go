package fsm

import (
	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

// A partition is born as if from a snapshot at this index and term. Its log then
// never reaches back to index 1, so a replica added later must take a snapshot,
// and cannot miss the data that the partition inherited.
const (
	firstIndex keyspace.Index = 10
	firstTerm  keyspace.Term  = 1
)

// State is what a replica knows beside its records and deduplication table. What its
// pointers and slices refer to is replaced and never changed, so copies are safe.
type State struct {
	keyspace.Descriptor
	Applied     keyspace.Index
	AppliedTerm keyspace.Term
	// Time is the latest entry time in the latest epoch of the clock.
	Time       storage.Timestamp
	ClockEpoch clock.Epoch
	// Version is the last one handed out. No key in the range ever had a higher one.
	Version uint64
	// While Merging or Frozen is set, the range and the replicas stay as they are.
	Merging *peerpb.Merging
	Frozen  *peerpb.Frozen
	// Salts are those of the counters whose homes are in the range, in order.
	Salts []*peerpb.SaltRecord
}

// Newborn returns the state of a partition with no history.
func Newborn(d keyspace.Descriptor) State {
	return State{Descriptor: d, Applied: firstIndex, AppliedTerm: firstTerm}
}

// Proto returns the state as it is sent and stored.
func (s State) Proto() *peerpb.ReplicaState {
	return &peerpb.ReplicaState{
		Partition: s.Descriptor.Proto(), AppliedIndex: uint64(s.Applied), AppliedTerm: uint64(s.AppliedTerm),
		Time: int64(s.Time), ClockEpoch: uint32(s.ClockEpoch), Version: s.Version, Merging: s.Merging, Frozen: s.Frozen, Salts: s.Salts,
	}
}

// StateFrom is the inverse of State.Proto.
func StateFrom(p *peerpb.ReplicaState) State {
	return State{
		Descriptor: keyspace.DescriptorFrom(p.GetPartition()),
		Applied:    keyspace.Index(p.GetAppliedIndex()), AppliedTerm: keyspace.Term(p.GetAppliedTerm()),
		Time: storage.Timestamp(p.GetTime()), ClockEpoch: clock.Epoch(p.GetClockEpoch()),
		Version: p.GetVersion(), Merging: p.GetMerging(), Frozen: p.GetFrozen(), Salts: p.GetSalts(),
	}
}

// Steady reports whether the partition is no part of a merge.
func (s State) Steady() bool { return s.Merging == nil && s.Frozen == nil }

// Revision returns the point that the partition's addresses have reached in their history.
func (s *State) Revision() keyspace.Revision {
	return keyspace.Revision{Epoch: s.Epoch, Index: s.Applied}
}
