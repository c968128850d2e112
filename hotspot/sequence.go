package hotspot

import (
	"cmp"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Sequence is a run of new keys that keep rising or falling, with its load over the last second.
// All its addresses are in lane 0, wherever the keys are stored.
type Sequence struct {
	// Prefix is what comes before the id or timestamp. Stem is what the recent keys
	// share, so no boundary under it divides the load for long.
	Prefix, Stem keyspace.Address
	// Earlier and Later are two of its keys, written some tenths of a second apart or more.
	Earlier, Later keyspace.Address
	// Bucketed says that the keys go to the lanes of a span.
	Bucketed bool
	Load
	// Diagnosis is Sequential if the sequence is hot, whether or not it is bucketed.
	Diagnosis Diagnosis
}

// Falling reports whether each new key lies before the last.
func (s Sequence) Falling() bool { return s.Later < s.Earlier }

// Range returns all addresses under the sequence's prefix.
func (s Sequence) Range() keyspace.Range {
	tenant, _, prefix := s.Prefix.Decode()
	return keyspace.KeyRange(tenant, 0, prefix, keyspace.PrefixEnd(prefix))
}

type sequenceID struct {
	prefix            keyspace.Address
	bucketed, falling bool
}

func sequenceFrom(u *peerpb.SequenceUsage) (s Sequence, ok bool) {
	earlier, later := keyspace.Address(u.GetEarlier()), keyspace.Address(u.GetLater())
	prefix, stem := int(u.GetPrefixBytes()), int(u.GetStemBytes())
	if prefix > stem || stem > len(later) || !later[:prefix].Whole() || !earlier.Whole() {
		return s, false
	}
	s = Sequence{Earlier: inLaneZero(earlier), Later: inLaneZero(later), Bucketed: later.Lane() != 0}
	s.Prefix, s.Stem, s.Traffic = s.Later[:prefix], s.Later[:stem], trafficFrom(u.GetRecent())
	return s, true
}

func inLaneZero(address keyspace.Address) keyspace.Address {
	lane := keyStart([]byte(address)) - 1
	return address[:lane] + "\x00" + address[lane+1:]
}

// addSequence sums the reported sequences that share a prefix, and keeps the sample keys of the
// busier one.
func (m *merger) addSequence(u *peerpb.SequenceUsage) {
	s, ok := sequenceFrom(u)
	if !ok {
		return
	}
	id := sequenceID{s.Prefix, s.Bucketed, s.Falling()}
	i, known := m.sequences[id]
	if !known {
		m.sequences[id], m.view.Sequences = len(m.view.Sequences), append(m.view.Sequences, s)
		return
	}
	sum := &m.view.Sequences[i]
	if s.Heat() > sum.Heat() {
		sum.Earlier, sum.Later = s.Earlier, s.Later
	}
	sum.Stem, sum.Traffic = sum.Stem[:sharedPrefix([]byte(sum.Stem), []byte(s.Stem))], sum.plus(s.Traffic)
}

func (m *merger) finishSequences(directory keyspace.Directory) {
	v := m.view
	slices.SortStableFunc(v.Sequences, func(a, b Sequence) int { return cmp.Compare(b.Heat(), a.Heat()) })
	for i := range v.Sequences {
		s := &v.Sequences[i]
		if s.Share = fraction(s.Ops(), v.Total.Ops()); s.Heat() <= v.Hot {
			continue
		}
		s.Diagnosis = Sequential
		if route := directory.Find(keyspace.Position{Address: s.Later}); route != nil && !s.Bucketed {
			if at, ok := v.partitionIndex[route.ID]; ok {
				v.Partitions[at].Diagnosis = Sequential
			}
		}
	}
}
