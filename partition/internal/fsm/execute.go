package fsm

import (
	"strconv"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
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
	}
	return m.records.executePlain(address, op)
}

// records reads and writes a partition's records. Its writes wait in a batch until the machine commits.
type records struct {
	*State
	batch   *storage.Batch
	effects Effects
}

// executePlain carries out a write to an ordinary record.
func (r *records) executePlain(address keyspace.Address, op *peerpb.Write) dedup.Outcome {
	if op.Kind == pb.Kind_KIND_PUT && op.IfVersion == nil {
		return r.put(address, op.Value, r.expiry(op)) // needs no read
	}
	record, found := r.live(address)
	if op.IfVersion != nil && *op.IfVersion != record.Version {
		return refusal(pb.Code_CODE_VERSION_MISMATCH, record, found)
	}
	switch op.Kind {
	case pb.Kind_KIND_PUT:
		return r.put(address, op.Value, r.expiry(op))
	case pb.Kind_KIND_DELETE:
		if found {
			r.remove(address, record)
		}
		return dedup.Outcome{Found: found}
	case pb.Kind_KIND_EXPIRE:
		if found {
			record.ExpireTime = r.expiry(op)
			r.set(address, record)
		}
		return dedup.Outcome{Found: found, Version: record.Version, ExpireTime: record.ExpireTime}
	case pb.Kind_KIND_INCREMENT, pb.Kind_KIND_ADD:
		return r.count(address, op, record, found)
	default:
		return dedup.Outcome{Code: pb.Code_CODE_INVALID}
	}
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

func (r *records) put(address keyspace.Address, value []byte, expiry storage.Timestamp) dedup.Outcome {
	r.Version++
	r.set(address, storage.Record{Value: value, Version: r.Version, ExpireTime: expiry})
	return dedup.Outcome{Found: true, Version: r.Version, ExpireTime: expiry}
}

func (r *records) set(address keyspace.Address, record storage.Record) {
	r.batch.Set(address, record)
	r.effects.WrittenBytes += int64(len(address) + len(record.Value))
	r.noteExpiry(record.ExpireTime)
}

func (r *records) remove(address keyspace.Address, record storage.Record) {
	r.batch.Delete(address)
	r.effects.WrittenBytes += int64(len(address) + len(record.Value))
	r.effects.RemovedBytes += int64(len(address) + len(record.Value))
}

func (r *records) count(address keyspace.Address, op *peerpb.Write, record storage.Record, found bool) dedup.Outcome {
	var current int64
	if found {
		var err error
		if current, err = strconv.ParseInt(string(record.Value), 10, 64); err != nil {
			return refusal(pb.Code_CODE_NOT_A_NUMBER, record, found)
		}
	} else {
		record.ExpireTime = r.expiry(op)
	}
	next, passed := bounded(current, op)
	if passed != "" {
		outcome := refusal(pb.Code_CODE_OUT_OF_RANGE, record, found)
		outcome.Number = current
		return outcome
	}
	outcome := r.put(address, strconv.AppendInt(nil, next, 10), record.ExpireTime)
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

func refusal(code pb.Code, record storage.Record, found bool) dedup.Outcome {
	if !found {
		return dedup.Outcome{Code: code}
	}
	return dedup.Outcome{Code: code, Found: true, Version: record.Version, ExpireTime: record.ExpireTime}
}
