package fsm

import (
	"errors"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Clearing a tenant removes its records, their expiry index and its remembered requests.
// The rest stays, because a message from before may still arrive:
//
//   - The version counter, so that a key that is written again never repeats a version.
//   - The deduplication table, so that a write from before is not applied a second time.
//   - The decisions of transactions, whose intents may lie in a partition that is not yet cleared.
//   - Spans. A lane takes a write on the sender's word, so a client with an older map
//     would be told of a success that nobody else could read.
//   - Stripes, which unsalting has shrunk to markers. Without its marker, a late step could
//     open a stripe again, and it would take adds that are never counted.

var (
	errOvertaken = errors.New("another change to the partition came first")
	errSalted    = errors.New("the tenant's salted counters are being folded first")
	errHeld      = errors.New("the tenant's transactions are being finished first")
)

// Clear returns the ranges that it has emptied. The caller commits before the next entry,
// since a batch does not see its own range deletions.
//
// A salted counter is unsalted first, as for a Delete, or its stripes would go on taking
// adds. An intent has to end first too, or it would bring its key back. Until then Clear removes
// nothing, and has to be asked for again.
func (m *Machine) Clear(request *peerpb.Clear) (cleared []keyspace.Range, err error) {
	if keyspace.Epoch(request.Epoch) != m.Epoch || !m.Steady() {
		return nil, errOvertaken
	}
	for _, tenant := range append([]string{request.Tenant}, request.MoreTenants...) {
		if homes := m.Range.Intersect(keyspace.HomesOf(keyspace.Tenant(tenant))); !homes.Empty() {
			if cleared = append(cleared, homes); m.salter.unsaltAll(homes) {
				err = errSalted
			} else if len(m.Txns.HeldWithin(homes)) > 0 {
				err = errHeld
			}
		}
	}
	if err != nil || len(cleared) == 0 {
		return nil, err
	}
	for _, homes := range cleared {
		m.records.batch.ClearKeys(homes)
	}
	m.Epoch++ // refuses a late copy of the request, which would take newer keys
	return cleared, nil
}

// unsaltAll reports whether any counter of a range still has value in its stripes.
func (s *salter) unsaltAll(within keyspace.Range) (striped bool) {
	for _, record := range s.Salts {
		if !within.Contains(keyspace.Address(record.Address)) || record.Phase >= peerpb.SaltRecord_PHASE_FOLDED {
			continue
		}
		if striped = true; record.RestUntil == 0 {
			s.advanceSalt(record, peerpb.SaltRecord_PHASE_SEALING).RestUntil = int64(s.Time.Add(saltRest))
		}
	}
	return striped
}
