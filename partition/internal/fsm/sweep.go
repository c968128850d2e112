package fsm

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage"
)

// Sweep removes rows that have expired. The leader found them, but each is checked again, since it may
// have been written since.
func (m *Machine) Sweep(sweep *peerpb.Sweep) {
	if m.Frozen != nil {
		return
	}
	for _, raw := range sweep.Addresses {
		address := keyspace.Address(raw)
		if !m.Range.Contains(address) {
			continue
		}
		switch record, found := m.records.batch.GetUncached(address); {
		case !found || !record.Expired(m.Time):
		case m.Txns.Intents.pendingAt(address) != nil:
			m.records.noteExpiry(record.ExpireTime) // for a later sweep
		default:
			m.records.remove(address, record)
			m.Txns.Unversioned.note(address, m.Applied)
		}
		m.records.batch.Reindex(address)
	}
	for _, key := range sweep.Requests {
		request := storage.Request{Address: keyspace.Address(key.Address), ID: string(key.Id)}
		if !m.Range.Contains(request.Address) {
			continue
		}
		switch r := m.records.batch.Remembered(request); {
		case r == nil:
		case storage.Timestamp(r.ExpireTime) <= m.Time:
			m.records.batch.Remember(request, nil)
		case m.OutlivesReset(storage.Timestamp(r.ExpireTime)):
			m.records.remember(request, r.Fingerprint, r.Result)
		}
	}
}
