package storage

import (
	"encoding/binary"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage/internal/recordcache"
)

// Batch is a set of changes that a crash keeps whole or not at all. It reads its
// own writes, and of many writes to one key only the last reaches Pebble. One
// goroutine uses it; after Commit it is empty and can be used again.
type Batch struct {
	store    *Store
	batch    *pebble.Batch
	records  map[keyspace.Address]pendingRecord
	requests map[Request]*peerpb.Remembered // nil marks a deletion
	key, buf []byte
	// changesRecords is set once a tenant's records are written or cleared.
	changesRecords bool
	// clears is set once a range is cleared.
	clears bool
	// writes is a buffer for commitRecords.
	writes []recordcache.Write
}

type pendingRecord struct {
	Record
	deleted bool
	// unindex drops the address from the expiry index, unless the record expires.
	unindex bool
}

// NewBatch returns an empty batch.
func (s *Store) NewBatch() *Batch { return &Batch{store: s} }

func (b *Batch) raw() *pebble.Batch {
	if b.batch == nil {
		b.batch = b.store.data.NewBatch()
	}
	return b.batch
}

// Get returns the record at an address, expired or not.
func (b *Batch) Get(a keyspace.Address) (Record, bool) {
	if pending, ok := b.records[a]; ok {
		return pending.Record, !pending.deleted
	}
	return b.store.Get(a)
}

// GetUncached is Get for a record that nobody is likely to read again, and so leaves it out of the cache.
func (b *Batch) GetUncached(a keyspace.Address) (Record, bool) {
	if pending, ok := b.records[a]; ok {
		return pending.Record, !pending.deleted
	}
	return b.store.recordIn(b.store.load(a))
}

// Set writes a record without reading the old one. If that was due to expire, it
// stays in the expiry index until Reindex.
func (b *Batch) Set(a keyspace.Address, record Record) { b.stage(a, pendingRecord{Record: record}) }

// Wrote reports whether the last thing that the batch has done at an address is a Set or a Delete.
func (b *Batch) Wrote(a keyspace.Address) bool {
	pending, ok := b.records[a]
	return ok && !pending.unindex
}

// Delete removes a record.
func (b *Batch) Delete(a keyspace.Address) { b.stage(a, pendingRecord{deleted: true}) }

// Reindex makes the expiry index agree with the record at an address.
func (b *Batch) Reindex(a keyspace.Address) {
	record, found := b.GetUncached(a)
	b.stage(a, pendingRecord{Record: record, deleted: !found, unindex: true})
}

// stage notes a write. The expiry index ends up as if each write had been committed by itself,
// so replicas stay identical however they group entries into batches.
func (b *Batch) stage(a keyspace.Address, pending pendingRecord) {
	if b.records == nil {
		b.records = map[keyspace.Address]pendingRecord{}
	}
	if old, ok := b.records[a]; ok && pending.ExpireTime == 0 && !pending.unindex {
		b.index(a, old)
	}
	b.records[a] = pending
}

func (b *Batch) index(a keyspace.Address, pending pendingRecord) {
	switch {
	case pending.ExpireTime != 0:
		b.store.must(b.raw().Set(addressKey(expiryPrefix, a), binary.AppendUvarint(nil, uint64(pending.ExpireTime)), nil))
	case pending.unindex:
		b.store.must(b.raw().Delete(addressKey(expiryPrefix, a), nil))
	}
}

// Remembered returns the outcome stored for a request, or nil.
func (b *Batch) Remembered(r Request) *peerpb.Remembered {
	if pending, ok := b.requests[r]; ok {
		return pending
	}
	if stored := b.store.data.Value(requestKey(r)); stored != nil {
		return b.store.parseRemembered(stored)
	}
	return nil
}

// Remember stores the outcome of a request or, given nil, forgets it.
func (b *Batch) Remember(r Request, outcome *peerpb.Remembered) {
	if b.requests == nil {
		b.requests = map[Request]*peerpb.Remembered{}
	}
	b.requests[r] = outcome
}

// ClearRange removes all data of a range, including what this batch has written.
func (b *Batch) ClearRange(r keyspace.Range) { b.clearSpans(rangeSpans(r)) }

// ClearKeys is ClearRange, but leaves the intents and decisions of transactions.
func (b *Batch) ClearKeys(r keyspace.Range) { b.clearSpans(keySpans(r)) }

func (b *Batch) clearSpans(spans []span) {
	b.flush()
	b.reset()
	b.changesRecords, b.clears = true, true
	for _, s := range spans {
		b.store.must(b.raw().DeleteRange(s.from, s.to, nil))
	}
}

// Commit makes the changes visible, and durable too if sync is set.
func (b *Batch) Commit(sync bool) {
	b.flush()
	commit := func() { b.store.must(b.batch.Commit(&pebble.WriteOptions{Sync: sync})) }
	if b.clears {
		b.store.records.WriteAny(commit)
	} else {
		b.commitRecords(commit)
	}
	b.store.must(b.batch.Close())
	if b.changesRecords {
		b.store.data.NeedsScrub.Store(true)
	}
	b.batch, b.changesRecords, b.clears = nil, false, false
	b.reset()
}

// commitRecords keeps the batch's records out of the cache while commit runs. Those that were cached
// then go back in with their new values. The others stay out, so that writes alone never fill the cache.
func (b *Batch) commitRecords(commit func()) {
	for a := range b.records {
		b.writes = append(b.writes, b.store.records.BeginWrite(a))
	}
	commit()
	for _, write := range b.writes {
		if write.WasCached() {
			if pending := b.records[write.Address()]; !pending.deleted {
				b.buf = pending.appendTo(b.buf[:0])
				write.Refill(b.buf)
			}
		}
		write.End()
	}
}

// flush copies the pending records and requests into Pebble's batch.
func (b *Batch) flush() {
	raw := b.raw()
	for a, pending := range b.records {
		b.changesRecords = b.changesRecords || a >= keyspace.UserRange.Start
		b.key = append(append(b.key[:0], recordPrefix), a...)
		if pending.deleted {
			b.store.must(raw.Delete(b.key, nil))
		} else {
			b.buf = pending.appendTo(b.buf[:0])
			b.store.must(raw.Set(b.key, b.buf, nil))
		}
		b.index(a, pending)
	}
	for r, outcome := range b.requests {
		b.changesRecords = true // the outcome of an increment is a value
		if outcome == nil {
			b.store.must(raw.Delete(requestKey(r), nil))
		} else {
			b.store.must(raw.Set(requestKey(r), b.store.marshal(outcome), nil))
		}
	}
}

// reset forgets the pending records and requests.
func (b *Batch) reset() {
	// A replica keeps its batch, so an idle one should not hold on to much.
	if len(b.records) > 1024 || cap(b.buf) > 16<<10 {
		b.records, b.writes, b.buf = nil, nil, nil
	}
	clear(b.records)
	clear(b.writes)
	b.writes, b.requests = b.writes[:0], nil
}

func (s *Store) marshal(m interface{ MarshalVT() ([]byte, error) }) []byte {
	encoded, err := m.MarshalVT()
	s.must(err)
	return encoded
}
