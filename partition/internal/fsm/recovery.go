package fsm

import (
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

// This file serves a recovery, which works on stopped replicas. Nothing in it is part of applying an entry.

// lostAdds is more adds than a stripe is likely to have lost. Its count goes into the counter's version.
const lostAdds = 1 << 32

// ShowPending makes Txns show what the next Commit would store. It is for a machine that never commits.
func (m *Machine) ShowPending() { m.Txns.publish() }

// LiveStripes returns the stripes that hold a part of a counter, each as its address and generation.
// It looks at those in a view, and at some that the machine may have written since.
func (m *Machine) LiveStripes(view *storage.View, written map[keyspace.Address]bool) (live []*peerpb.SaltRecord) {
	stripes := storedStripes(view, m.Range)
	for address := range written {
		if record, found := m.Pending(address); found {
			stripes[address] = stripeOf(record)
		}
	}
	for _, address := range slices.Sorted(maps.Keys(stripes)) {
		if s := stripes[address]; s.phase == stripeOpen || s.phase == stripeSealed {
			live = append(live, &peerpb.SaltRecord{Address: []byte(address), Generation: s.generation})
		}
	}
	return live
}

// storedStripes returns the stripes within a range. It seeks past each tenant's keys.
func storedStripes(view *storage.View, within keyspace.Range) map[keyspace.Address]stripe {
	stripes := map[keyspace.Address]stripe{}
	for rest := within; !rest.Empty(); {
		next := rest.End
		for key, record := range view.Records(rest, false) {
			address := keyspace.Address(key)
			if !address.Lane().IsStripe() {
				next = keyspace.HomesOf(address.Tenant()).End
				break
			}
			stripes[address] = stripeOf(record)
		}
		rest.Start = next
	}
	return stripes
}

// Successor is a partition that a recovery makes out of what a node has in its range.
type Successor struct {
	// Descriptor has one replica, and the spans that any survivor knows of.
	keyspace.Descriptor
	Term    keyspace.Term
	Version uint64
	// Sources are the node's replicas that overlap the range, with their whole logs applied.
	Sources []*Machine
	// Salts describe the counters, anywhere, that have value in their stripes.
	Salts []*peerpb.SaltRecord
	// KeptSalts are the records of the salted counters whose homes are not rebuilt.
	KeptSalts []*peerpb.SaltRecord
}

// Save adds the partition's one replica to a batch. Its records are already where they belong.
func (s Successor) Save(store *storage.Store, view *storage.View, batch *storage.Batch) {
	m := New(store, s.Replicas[0].ID, Newborn(s.Descriptor))
	m.records.batch, m.AppliedTerm, m.Version = batch, s.Term, s.Version
	var reached uint64 // the last version that the sources have seen handed out
	var spans keyspace.Spans
	for _, source := range s.Sources {
		reached, spans = max(reached, source.Version), spans.With(source.Spans.Within(m.Range)...)
		for _, salt := range source.Salts {
			if address := keyspace.Address(salt.Address); m.Range.Contains(address) {
				m.salter.setSalt(address, salt)
			}
		}
		m.joinDedup(source.Dedup())
		m.joinTime(source.State)
	}
	m.Version = max(m.Version, reached)
	m.settleSpans(spans)
	m.settleSalts(s.Salts, reached)
	m.sealStripes(view)
	m.replaceStripes(s.KeptSalts)
	m.saveInto(batch)
}

// settleSpans combines the spans that the survivors know of with those of the sources. A span that
// only others have seen was empty when it was made, so any records in it had been deleted by then.
func (m *Machine) settleSpans(own keyspace.Spans) {
	for _, span := range m.Spans {
		if !slices.Contains(own, span) {
			m.records.batch.ClearKeys(span.Intersect(m.Range))
		}
	}
	for _, span := range own {
		if len(m.Spans.Within(span.Range)) == 0 {
			m.Spans = m.Spans.With(span)
		}
	}
}

// settleSalts has stripes folded in whose salting the home has missed, since nobody would count their
// adds. A generation is one of the home's versions, so the home has missed those above the one it reached.
// It also gives each salted counter a new version, which the lost adds cannot have produced.
func (m *Machine) settleSalts(striped []*peerpb.SaltRecord, reached uint64) {
	for _, salt := range striped {
		if address := keyspace.Address(salt.Address); m.Range.Contains(address) && salt.Generation > reached {
			m.salter.advanceSalt(salt, peerpb.SaltRecord_PHASE_SEALING)
		}
	}
	for _, salt := range m.Salts {
		if address := keyspace.Address(salt.Address); salt.Phase < peerpb.SaltRecord_PHASE_FOLDED {
			home, found := m.records.batch.Get(address)
			if !found {
				home.Value = []byte("0")
			}
			m.Version++
			home.Version = m.Version
			m.records.set(address, home)
		}
	}
}

// sealStripes closes the open stripes to adds, since their homes may have folded them already.
func (m *Machine) sealStripes(view *storage.View) {
	for address, s := range storedStripes(view, m.Range) {
		if s.phase == stripeOpen {
			s.phase, s.adds = stripeSealed, s.adds+lostAdds
			m.records.set(address, s.record())
		}
	}
}

// replaceStripes puts a sealed stripe in place of each that is gone. Without its count of adds, the
// counter would go back to a version that readers have seen.
func (m *Machine) replaceStripes(salts []*peerpb.SaltRecord) {
	for _, salt := range salts {
		tenant, _, key := keyspace.Address(salt.Address).Decode()
		for i := range salt.Stripes {
			address := keyspace.Encode(tenant, keyspace.FirstStripe+keyspace.Lane(i), key)
			if !m.Range.Contains(address) {
				continue
			}
			if record, _ := m.records.batch.Get(address); stripeOf(record).generation < salt.Generation {
				m.records.set(address, stripe{phase: stripeSealed, generation: salt.Generation, adds: lostAdds}.record())
			}
		}
	}
}
