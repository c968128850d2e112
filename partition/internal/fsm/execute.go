package fsm

import (
	"strconv"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/dedup"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// execute carries out a write. A refusal is an outcome and not an error, since every replica refuses
// alike.
func (m *Machine) execute(address keyspace.Address, op *peerpb.Write) dedup.Outcome {
	m.Version = max(m.Version, op.VersionFloor)
	switch {
	case keyspace.Lane(op.Lane).IsStripe():
		return m.records.executeAtStripe(address, op)
	case op.Kind == pb.Kind_KIND_SALTING:
		return m.salter.stepSalt(address, op)
	case len(m.Salts) > 0 && !m.salter.admitsWhileSalted(address, op):
		return unsalting
	case op.Kind == pb.Kind_KIND_EXPIRE && m.rules >= version.Transactions && m.records.loadedTooMuch():
		return dedup.Outcome{Code: pb.Code_CODE_BUSY, Number: entryIsFull}
	}
	return m.records.executePlain(address, op)
}

// records reads and writes a partition's records. Its writes wait in a batch until the machine commits.
type records struct {
	*State
	batch   *storage.Batch
	effects Effects
	// loadedBytes counts the stored values that the entry's transactions and changes of expiry have read.
	loadedBytes int
	// unversioned is told of the changes that leave no new version behind.
	unversioned *Unversioned
}

// A small operation can read a large value and keep it in memory until the commit. So once an entry has
// read maxLoadedBytes, it refuses any more such operations, and their senders retry them.
const (
	maxLoadedBytes = 8 << 20
	// entryIsFull is the number of such a refusal's outcome.
	entryIsFull = 1
)

func (r *records) loadedTooMuch() bool { return r.loadedBytes >= maxLoadedBytes }

// HoldsMuch reports whether the last entry has read so much that it should be committed before the next.
func (m *Machine) HoldsMuch() bool { return m.records.loadedBytes >= maxLoadedBytes/8 }

// slot is a key as a call finds it, and as the call leaves it.
type slot struct {
	address keyspace.Address
	// Record is zero unless found is set.
	storage.Record
	found, written bool
	// opened is set once a call has looked the key up, or has found that it need not.
	opened bool
	// seenAlive is set if the stored record was read, and had not expired.
	seenAlive bool
}

// open returns a key as its first call finds it. A put needs no read, unless it has a condition or keeps the expiry.
func (r *records) open(address keyspace.Address, first *peerpb.Write) slot {
	if first.Kind == pb.Kind_KIND_PUT && first.IfVersion == nil && first.ExpireTime != operation.KeepTTL {
		return slot{address: address, opened: true}
	}
	record, found := r.live(address)
	return slot{address: address, Record: record, found: found, opened: true, seenAlive: found}
}

// executePlain carries out a write to an ordinary record.
func (r *records) executePlain(address keyspace.Address, op *peerpb.Write) dedup.Outcome {
	key := r.open(address, op)
	if op.Kind == pb.Kind_KIND_EXPIRE {
		r.loadedBytes += len(key.Value)
	}
	outcome := r.call(&key, op)
	r.keep(key)
	return outcome
}

// call carries a call out on a slot. Nothing is stored until the slot is kept.
func (r *records) call(key *slot, op *peerpb.Write) dedup.Outcome {
	if key.written && key.Expired(r.Time) { // an earlier call of the transaction gave it an expiry in the past
		r.drop(key)
	}
	if op.IfVersion != nil && *op.IfVersion != key.Version {
		return key.outcome(pb.Code_CODE_VERSION_MISMATCH)
	}
	switch op.Kind {
	case pb.Kind_KIND_GET:
	case pb.Kind_KIND_CHECK:
		if op.IfExpireTime != nil && storage.Timestamp(*op.IfExpireTime) != key.ExpireTime {
			return key.outcome(pb.Code_CODE_VERSION_MISMATCH)
		}
	case pb.Kind_KIND_PUT:
		if op.ExpireTime == operation.KeepTTL {
			r.put(key, op.Value, key.ExpireTime)
		} else {
			r.put(key, op.Value, r.expiry(op))
		}
	case pb.Kind_KIND_DELETE:
		if !key.found {
			break
		}
		r.drop(key)
		return dedup.Outcome{Found: true}
	case pb.Kind_KIND_EXPIRE:
		if key.found {
			key.ExpireTime, key.written = r.expiry(op), true
			r.unversioned.note(key.address, r.Applied)
		}
	case pb.Kind_KIND_INCREMENT, pb.Kind_KIND_ADD:
		return r.count(key, op)
	default:
		return dedup.Outcome{Code: pb.Code_CODE_INVALID}
	}
	return key.outcome(pb.Code_CODE_OK)
}

// keep stores what the calls have made of a key.
func (r *records) keep(key slot) {
	switch {
	case !key.written:
	case key.found:
		r.set(key.address, key.Record)
	default:
		if record, stored := r.batch.Get(key.address); stored {
			r.remove(key.address, record)
		}
	}
}

func (key *slot) outcome(code pb.Code) dedup.Outcome {
	return dedup.Outcome{Code: code, Found: key.found, Version: key.Version, ExpireTime: key.ExpireTime}
}

// live returns the record at an address, or a zero one if it is absent or expired.
func (r *records) live(address keyspace.Address) (storage.Record, bool) {
	if record, found := r.batch.Get(address); found && !record.Expired(r.Time) {
		return record, true
	}
	return storage.Record{}, false
}

func (r *records) expiry(op *peerpb.Write) storage.Timestamp {
	if op.Ttl == 0 {
		return storage.Timestamp(op.ExpireTime)
	}
	return r.Time.Add(time.Duration(op.Ttl))
}

func (r *records) put(key *slot, value []byte, expiry storage.Timestamp) {
	r.Version++
	key.Record, key.found, key.written = storage.Record{Value: value, Version: r.Version, ExpireTime: expiry}, true, true
}

func (r *records) drop(key *slot) {
	key.Record, key.found, key.written = storage.Record{}, false, true
	r.unversioned.note(key.address, r.Applied)
}

// noteChange lists an address for the feed, once for each commit. Nobody watches stripes.
func (r *records) noteChange(address keyspace.Address) {
	if !r.batch.Wrote(address) && !address.Lane().IsStripe() {
		r.effects.Changed = append(r.effects.Changed, address)
	}
}

func (r *records) set(address keyspace.Address, record storage.Record) {
	r.noteChange(address)
	r.batch.Set(address, record)
	r.effects.WrittenBytes += int64(len(address) + len(record.Value))
	r.noteExpiry(record.ExpireTime)
}

func (r *records) remove(address keyspace.Address, record storage.Record) {
	r.noteChange(address)
	r.batch.Delete(address)
	r.effects.WrittenBytes += int64(len(address) + len(record.Value))
	r.effects.RemovedBytes += int64(len(address) + len(record.Value))
}

func (r *records) count(key *slot, op *peerpb.Write) dedup.Outcome {
	var current int64
	expiry := r.expiry(op)
	if key.found {
		var err error
		if current, err = strconv.ParseInt(string(key.Value), 10, 64); err != nil || op.Canonical && strconv.FormatInt(current, 10) != string(key.Value) {
			return key.outcome(pb.Code_CODE_NOT_A_NUMBER)
		}
		expiry = key.ExpireTime
	}
	next, passed := bounded(current, op)
	if passed != "" {
		outcome := key.outcome(pb.Code_CODE_OUT_OF_RANGE)
		outcome.Number = current
		return outcome
	}
	r.put(key, strconv.AppendInt(nil, next, 10), expiry)
	outcome := key.outcome(pb.Code_CODE_OK)
	outcome.Number = next
	return outcome
}

// bounded returns the counter's next value, or the name of the bound it would pass.
func bounded(current int64, op *peerpb.Write) (next int64, passed string) {
	next = current + op.Delta
	switch {
	case (next > current) != (op.Delta > 0):
		return 0, "the range of int64"
	case op.Min != nil && next < *op.Min:
		return 0, "min"
	case op.Max != nil && next > *op.Max:
		return 0, "max"
	}
	return next, ""
}
