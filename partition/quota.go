package partition

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
	"github.com/heatsink-kv/heatsink/partition/quota"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// For a tenant with a storage limit, the leader reads the rows that an entry touches before
// and after it applies. So it knows which writes need room, and how much they took. As with
// a full disk, only the leader enforces a limit, which changes nothing in how entries apply.

// counterBytes is the length of the longest int64.
const counterBytes = 20

// growthMeter measures what one entry does to the sizes of limited tenants. The proposer's
// turn is held throughout. A nil one measures nothing.
type growthMeter struct {
	*core
	tallies *tallies
	writes  *queue // takes back the writes that have waited for room
	quotas  *quota.Quotas
	tenants map[*quota.Account]*tenantGrowth
}

type tenantGrowth struct {
	reservedBytes int64
	// These hold the rows as they were before the entry.
	records  map[keyspace.Address]*measuredRecord
	requests map[storage.Request]*peerpb.Remembered
}

type measuredRecord struct {
	bytes   int64
	version uint64
	live    bool
	// written is set once the entry has a write to the record, and deleted once it has a delete.
	written, deleted bool
}

// of returns nils for an address that no limit counts.
func (m *growthMeter) of(a keyspace.Address) (*quota.Account, *tenantGrowth) {
	account := m.quotas.Of(a.Tenant())
	if account == nil || a.Lane().IsStripe() || !m.state.Load().Range.Contains(a) {
		return nil, nil
	}
	if m.tenants == nil {
		m.tenants = map[*quota.Account]*tenantGrowth{}
	}
	if m.tenants[account] == nil {
		m.tenants[account] = &tenantGrowth{records: map[keyspace.Address]*measuredRecord{}, requests: map[storage.Request]*peerpb.Remembered{}}
	}
	return account, m.tenants[account]
}

func (m *growthMeter) readRecord(a keyspace.Address) *measuredRecord {
	record, found := m.config.Store.Get(a)
	if !found {
		return new(measuredRecord)
	}
	return &measuredRecord{bytes: maintenance.KeyBytes(a) + int64(len(record.Value)), version: record.Version, live: !record.Expired(m.config.now())}
}

func (m *growthMeter) readRequest(r storage.Request) *peerpb.Remembered {
	return m.config.Store.NewBatch().Remembered(r)
}

func (m *growthMeter) reserve(q request) (refusal *pb.Result, waits bool) {
	account, g := m.of(q.at.Address)
	if account == nil {
		return nil, false
	}
	if g.records[q.at.Address] == nil {
		g.records[q.at.Address] = m.readRecord(q.at.Address)
	}
	old := g.records[q.at.Address]
	defer func() {
		if refusal == nil && !waits {
			old.written, old.deleted = true, old.deleted || q.op.Kind == pb.Kind_KIND_DELETE
		}
	}()
	bytes := addedBytes(q.op, old)
	if q.op.RequestId != "" {
		row := storage.Request{Address: q.at.Address, ID: q.op.RequestId}
		if g.requests[row] = m.readRequest(row); storage.Timestamp(g.requests[row].GetExpireTime()) > m.config.now() {
			return nil, false // a repeat adds nothing
		}
		bytes += maintenance.RequestBytes(row)
	}
	if q.op.Kind == pb.Kind_KIND_DELETE && old.live && !old.written && (q.op.IfVersion == nil || *q.op.IfVersion == old.version) {
		return nil, false // this is the tenant's way out
	}
	if bytes == 0 || q.op.Restored {
		return nil, false
	}
	writes := m.writes
	refusal, waits = account.Reserve(quota.Write{
		MaxBytes: bytes, WeightBytes: int64(operation.Weight(q.op)), OnlyRequestID: !operation.AddsData(q.op),
		Retry: func() { writes.submit(q) },
	})
	if refusal == nil && !waits {
		g.reservedBytes += bytes
	}
	return refusal, waits
}

// addedBytes returns the most that a write can add to a record.
func addedBytes(op *peerpb.Op, old *measuredRecord) int64 {
	replacedBytes := old.bytes
	if old.deleted { // the delete may have spent that room on its request id
		replacedBytes = 0
	}
	switch {
	case op.Kind == pb.Kind_KIND_PUT:
		return max(0, int64(len(op.Key)+len(op.Value))-replacedBytes)
	case operation.AddsData(op):
		return max(0, int64(len(op.Key)+counterBytes)-replacedBytes)
	}
	return 0
}

// watchSweep measures the rows that a sweep may remove.
func (m *growthMeter) watchSweep(sweep *peerpb.Sweep) {
	if m == nil {
		return
	}
	for _, raw := range sweep.Addresses {
		if _, g := m.of(keyspace.Address(raw)); g != nil {
			g.records[keyspace.Address(raw)] = m.readRecord(keyspace.Address(raw))
		}
	}
	for _, key := range sweep.Requests {
		row := storage.Request{Address: keyspace.Address(key.Address), ID: string(key.Id)}
		if _, g := m.of(row.Address); g != nil {
			g.requests[row] = m.readRequest(row)
		}
	}
}

// settle is called once the entry has been applied, or has failed.
func (m *growthMeter) settle() {
	if m == nil {
		return
	}
	for account, g := range m.tenants {
		var grown int64
		for address, old := range g.records {
			grown += m.readRecord(address).bytes - old.bytes
		}
		for row, old := range g.requests {
			if stored := m.readRequest(row) != nil; stored && old == nil {
				grown += maintenance.RequestBytes(row)
			} else if !stored && old != nil {
				grown -= maintenance.RequestBytes(row)
			}
		}
		// A round that begins after the account has grown must find that growth in the tally.
		m.tallies.add(account, grown)
		account.Settle(g.reservedBytes, grown)
	}
}
