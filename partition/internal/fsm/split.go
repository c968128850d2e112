package fsm

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// MaySplit reports whether a Split succeeds for each piece in turn, from the last to the first.
func (m *Machine) MaySplit(split *peerpb.MultiSplit) bool {
	return keyspace.Epoch(split.Epoch) == m.Epoch && m.Steady() && m.Divides(split.Pieces)
}

// Divides reports whether there are pieces, and they start at rising addresses inside the range.
func (s State) Divides(pieces []*peerpb.Piece) bool {
	last := s.Range.Start
	for _, piece := range pieces {
		if keyspace.Address(piece.Start) <= last {
			return false
		}
		last = keyspace.Address(piece.Start)
	}
	return len(pieces) > 0 && last < s.Range.End
}

// Split gives up the range from split.At on, and returns the partition that now
// owns it. It returns false if another change has overtaken this one. The caller
// goes on to Seed or Discard the child, in the same commit.
func (m *Machine) Split(split *peerpb.Split) (keyspace.Descriptor, bool) {
	at := keyspace.Address(split.At)
	if keyspace.Epoch(split.Epoch) != m.Epoch || !m.Steady() || at <= m.Range.Start || at >= m.Range.End {
		return keyspace.Descriptor{}, false
	}
	m.Epoch++
	child := m.Descriptor
	child.ID, child.Range.Start, m.Range.End = keyspace.PartitionID(split.Child), at, at
	m.Spans, child.Spans = m.Spans.Within(m.Range), m.Spans.Within(child.Range)
	m.Txns.giveUp(child.Range)
	kept, _ := m.findSalt(at)
	m.Salts, m.leaving = m.Salts[:kept], m.Salts[kept:]
	return child, true
}

// Seed makes this node a replica of the child. The records are already where they
// belong; the child inherits the time, the version counter and the deduplication table.
//
// A child whose first leader is named is born in that leader's term, so that no other replica can
// ever campaign in it. Package consensus relies on that (unopposed.go).
func (m *Machine) Seed(child keyspace.Descriptor, leaderNamed bool) {
	seed := Machine{State: Newborn(child), Replica: m.Replica}
	if leaderNamed {
		seed.AppliedTerm++
	}
	seed.Time, seed.ClockEpoch, seed.Version, seed.Salts = m.Time, m.ClockEpoch, m.Version, m.leaving
	seed.joinDedup(m.Dedup())
	seed.saveInto(m.records.batch)
}

// Discard deletes the child's records, on a node that has left it already.
func (m *Machine) Discard(child keyspace.Descriptor) { m.records.batch.ClearRange(child.Range) }
