package partition

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/dedup"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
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
	// heldBytes is what the key's intent adds.
	bytes, heldBytes int64
	version          uint64
	live             bool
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
	measured := &measuredRecord{heldBytes: maintenance.IntentBytes(a, m.txns.Intents.At(a))}
	if record, found := m.config.Store.Get(a); found {
		measured.bytes, measured.version, measured.live = maintenance.KeyBytes(a)+int64(len(record.Value)), record.Version, !record.Expired(m.config.now())
	}
	return measured
}

// watch returns a record as it was before the entry.
func (m *growthMeter) watch(g *tenantGrowth, a keyspace.Address) *measuredRecord {
	if g.records[a] == nil {
		g.records[a] = m.readRecord(a)
	}
	return g.records[a]
}

func (m *growthMeter) readRequest(r storage.Request) *peerpb.Remembered {
	return m.config.Store.NewBatch().Remembered(r)
}

func (m *growthMeter) reserve(q request) (refusal *pb.Result, waits bool) {
	if q.op.Step != nil {
		return m.reserveStep(q)
	}
	account, g := m.of(q.at.Address)
	if account == nil {
		return nil, false
	}
	old := m.watch(g, q.at.Address)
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
		bytes += maintenance.RequestBytes(row, nil)
	}
	if q.op.Kind == pb.Kind_KIND_DELETE && old.live && !old.written && (q.op.IfVersion == nil || *q.op.IfVersion == old.version) {
		return nil, false // this is the tenant's way out
	}
	return m.reserveBytes(q, account, bytes)
}

// reserveStep is reserve for a step of a transaction. Only a prepare or a decide needs room.
func (m *growthMeter) reserveStep(q request) (refusal *pb.Result, waits bool) {
	step := q.op.Step
	for _, ending := range step.Endings {
		address := keyspace.Address(ending.Address)
		if _, g := m.of(address); g != nil && step.Kind == peerpb.TxnStep_KIND_RESOLVE {
			m.watch(g, address).deleted = true // so that a later write of the entry counts on no room
			if request := m.txns.Intents.At(address).GetRequest(); request != nil {
				m.watchRequest(g, storage.Request{Address: address, ID: request.Id})
			}
		}
	}
	account, g := m.of(q.at.Address)
	if account == nil || step.Kind != peerpb.TxnStep_KIND_PREPARE && step.Kind != peerpb.TxnStep_KIND_DECIDE {
		return nil, false
	}
	bytes, readBytes, deletes := int64(0), int64(operation.ValueBytes(step.Prepared)), false
	for _, call := range q.op.Calls {
		old := m.watch(g, operation.CallAddress(q.op, call))
		bytes += addedBytes(call, old)
		switch call.Kind {
		case pb.Kind_KIND_GET:
			readBytes += old.bytes
		case pb.Kind_KIND_DELETE:
			old.deleted, deletes = true, deletes || old.live
		}
		old.written = old.written || operation.IsWrite(call)
	}
	if operation.KeepsValues(q.op) && readBytes > dedup.MaxDetailsBytes {
		if bytes += readBytes; step.Request != nil || len(step.Attempt.GetRequest()) > 0 {
			bytes += readBytes
		}
	}
	m.watchRequest(g, fsm.LargeResultRow(q.at.Address, q.op.Writer, q.op.Sequence))
	if request := step.Request; request != nil {
		row := storage.Request{Address: keyspace.Address(request.Address), ID: request.Id}
		if m.watchRequest(g, row); bytes > 0 || !deletes { // a delete is the tenant's way out
			bytes += maintenance.RequestBytes(row, nil)
		}
	}
	return m.reserveBytes(q, account, bytes)
}

func (m *growthMeter) watchRequest(g *tenantGrowth, row storage.Request) {
	g.requests[row] = m.readRequest(row)
}

func (m *growthMeter) reserveBytes(q request, account *quota.Account, bytes int64) (refusal *pb.Result, waits bool) {
	if bytes == 0 || q.op.Restored {
		return nil, false
	}
	writes := m.writes
	refusal, waits = account.Reserve(quota.Write{
		MaxBytes: bytes, WeightBytes: int64(operation.Weight(q.op)), OnlyRequestID: !operation.AddsData(q.op) && !operation.KeepsValues(q.op),
		Retry: func() { writes.submit(q) },
	})
	if refusal == nil && !waits {
		m.tenants[account].reservedBytes += bytes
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
			m.watch(g, keyspace.Address(raw))
		}
	}
	for _, key := range sweep.Requests {
		row := storage.Request{Address: keyspace.Address(key.Address), ID: string(key.Id)}
		if _, g := m.of(row.Address); g != nil {
			m.watchRequest(g, row)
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
			now := m.readRecord(address)
			grown += now.bytes + now.heldBytes - old.bytes - old.heldBytes
		}
		for row, old := range g.requests {
			if now := m.readRequest(row); now != nil {
				grown += maintenance.RequestBytes(row, now)
			}
			if old != nil {
				grown -= maintenance.RequestBytes(row, old)
			}
		}
		// A round that begins after the account has grown must find that growth in the tally.
		m.tallies.add(account, grown)
		account.Settle(g.reservedBytes, grown)
	}
}
