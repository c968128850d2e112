package fsm

import (
	"fmt"
	"math"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// BeginMerge starts an attempt to absorb the right neighbour, and reports whether
// it did. The attempt is known by this entry's index.
func (s *State) BeginMerge(begin *peerpb.BeginMerge) bool {
	if keyspace.Epoch(begin.Epoch) != s.Epoch || !s.Steady() || keyspace.Address(begin.Right.GetStart()) != s.Range.End {
		return false
	}
	s.Merging = &peerpb.Merging{Attempt: uint64(s.Applied), Epoch: begin.Epoch, Right: begin.Right.CloneVT()}
	return true
}

// MayAbsorb reports whether an attempt to merge is the present one and can still commit.
func (s *State) MayAbsorb(attempt keyspace.Index) bool {
	return keyspace.Index(s.Merging.GetAttempt()) == attempt && !s.Merging.GivenUp && keyspace.Epoch(s.Merging.Epoch) == s.Epoch
}

// GiveUpMerge records that an attempt will never commit. It reports false if that attempt has already
// been committed or forgotten.
func (s *State) GiveUpMerge(attempt keyspace.Index) bool {
	if keyspace.Index(s.Merging.GetAttempt()) != attempt {
		return false
	}
	s.Merging = s.Merging.CloneVT()
	s.Merging.GivenUp = true
	return true
}

// ForgetMerge ends an attempt that was given up, once its neighbour has thawed.
func (s *State) ForgetMerge(attempt keyspace.Index) bool {
	if keyspace.Index(s.Merging.GetAttempt()) != attempt || !s.Merging.GivenUp {
		return false
	}
	s.Merging = nil
	return true
}

// CanAbsorb reports whether a neighbour is as Absorb needs it. It may not be if the merge was never committed.
func (m *Machine) CanAbsorb(right *Machine, freezeIndex keyspace.Index) bool {
	return right != nil && keyspace.Index(right.Frozen.GetIndex()) == freezeIndex && right.Range == keyspace.DescriptorFrom(m.Merging.Right).Range
}

// Absorb takes over this node's replica of the right neighbour. The leader saw
// every replica frozen at freezeIndex, so anything else is a broken invariant.
func (m *Machine) Absorb(right *Machine, freezeIndex keyspace.Index) {
	want := keyspace.DescriptorFrom(m.Merging.Right)
	if !m.CanAbsorb(right, freezeIndex) {
		panic(fmt.Sprintf("partition %d at index %d: cannot absorb %+v frozen at %d: found %+v", m.ID, m.Applied, want, freezeIndex, right))
	}
	m.Range.End, m.Epoch = want.Range.End, max(m.Epoch, want.Epoch)+1
	m.Version = max(m.Version, right.Version)
	m.Spans, m.Salts = m.Spans.With(right.Spans...), slices.Concat(m.Salts, right.Salts)
	m.Merging = nil
	m.joinDedup(right.Dedup())
	m.Txns.absorb(right.Txns)
	m.joinTime(right.State)
	m.records.batch.Bury(right.ID, math.MaxUint64)
}

// Freeze stops all reads and writes for the left neighbour's attempt, and reports
// whether it did.
func (s *State) Freeze(freeze *peerpb.Freeze) bool {
	if keyspace.Epoch(freeze.Epoch) != s.Epoch || !s.Steady() {
		return s.FrozenBy(freeze)
	}
	s.Frozen = &peerpb.Frozen{Freeze: freeze.CloneVT(), Index: uint64(s.Applied)}
	return true
}

// FrozenBy reports whether the partition is frozen for just this attempt.
func (s State) FrozenBy(freeze *peerpb.Freeze) bool {
	held := s.Frozen.GetFreeze()
	return held != nil && held.Left == freeze.GetLeft() && held.Attempt == freeze.GetAttempt()
}

// Thaw undoes a freeze. It raises the epoch, so that a freeze which is still on its way is refused.
func (s *State) Thaw(freeze *peerpb.Freeze) {
	if s.FrozenBy(freeze) || s.Frozen == nil && keyspace.Epoch(freeze.GetEpoch()) == s.Epoch {
		s.Frozen = nil
		s.Epoch++
	}
}
