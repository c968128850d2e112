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
func (m *Machine) BeginMerge(begin *peerpb.BeginMerge) bool {
	if keyspace.Epoch(begin.Epoch) != m.Epoch || !m.Steady() || keyspace.Address(begin.Right.GetStart()) != m.Range.End {
		return false
	}
	m.Merging = &peerpb.Merging{Attempt: uint64(m.Applied), Epoch: begin.Epoch, Right: begin.Right.CloneVT()}
	return true
}

// MayAbsorb reports whether an attempt to merge is the present one and can still commit.
func (m *Machine) MayAbsorb(attempt keyspace.Index) bool {
	return keyspace.Index(m.Merging.GetAttempt()) == attempt && !m.Merging.GivenUp && keyspace.Epoch(m.Merging.Epoch) == m.Epoch
}

// GiveUpMerge records that an attempt will never commit. It reports false if that attempt has already
// been committed or forgotten.
func (m *Machine) GiveUpMerge(attempt keyspace.Index) bool {
	if keyspace.Index(m.Merging.GetAttempt()) != attempt {
		return false
	}
	m.Merging = m.Merging.CloneVT()
	m.Merging.GivenUp = true
	return true
}

// ForgetMerge ends an attempt that was given up, once its neighbour has thawed.
func (m *Machine) ForgetMerge(attempt keyspace.Index) bool {
	if keyspace.Index(m.Merging.GetAttempt()) != attempt || !m.Merging.GivenUp {
		return false
	}
	m.Merging = nil
	return true
}

// Absorb takes over this node's replica of the right neighbour. The leader saw
// every replica frozen at freezeIndex, so anything else is a broken invariant.
func (m *Machine) Absorb(right *Machine, freezeIndex keyspace.Index) {
	want := keyspace.DescriptorFrom(m.Merging.Right)
	if right == nil || keyspace.Index(right.Frozen.GetIndex()) != freezeIndex || right.Range != want.Range {
		panic(fmt.Sprintf("partition %d at index %d: cannot absorb %+v frozen at %d: found %+v", m.ID, m.Applied, want, freezeIndex, right))
	}
	m.Range.End, m.Epoch = want.Range.End, max(m.Epoch, want.Epoch)+1
	m.Version = max(m.Version, right.Version)
	m.Spans, m.Salts = m.Spans.With(right.Spans...), slices.Concat(m.Salts, right.Salts)
	m.Merging = nil
	m.joinDedup(right.Dedup())
	m.joinTime(right.State)
	m.batch.Bury(right.ID, math.MaxUint64)
}

// Freeze stops all reads and writes for the left neighbour's attempt, and reports
// whether it did.
func (m *Machine) Freeze(freeze *peerpb.Freeze) bool {
	if keyspace.Epoch(freeze.Epoch) != m.Epoch || !m.Steady() {
		return m.FrozenBy(freeze)
	}
	m.Frozen = &peerpb.Frozen{Freeze: freeze.CloneVT(), Index: uint64(m.Applied)}
	return true
}

// FrozenBy reports whether the partition is frozen for just this attempt.
func (s State) FrozenBy(freeze *peerpb.Freeze) bool {
	held := s.Frozen.GetFreeze()
	return held != nil && held.Left == freeze.GetLeft() && held.Attempt == freeze.GetAttempt()
}

// Thaw undoes a freeze. It raises the epoch, so that a freeze which is still on its way is refused.
func (m *Machine) Thaw(freeze *peerpb.Freeze) {
	if m.FrozenBy(freeze) || m.Frozen == nil && keyspace.Epoch(freeze.GetEpoch()) == m.Epoch {
		m.Frozen = nil
		m.Epoch++
	}
}
