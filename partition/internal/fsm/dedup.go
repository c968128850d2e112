package fsm

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/dedup"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const (
	// requestLife is how long a request id is remembered: the promised ten minutes, and a margin for
	// the clocks.
	requestLife = 10*time.Minute + 15*time.Second
	// stampTolerance is how far ahead of an entry's time a stamp may be.
	stampTolerance = 5 * time.Second

	requestReused = "request_id was already used for a different request on this key"
)

// Write applies one write, and deduplicates it so that it takes effect at most once however often it
// comes. It fills in the result, which is nil on a replica where nobody waits for it.
func (m *Machine) Write(op *peerpb.Write, result *pb.Result) {
	address := operation.WriteAddress(op)
	if op.Kind == pb.Kind_KIND_WRITE_STEP {
		m.writeStep(address, op, result)
	} else if outcome := m.writeDeduplicated(address, op); result != nil {
		m.describe(address, op, outcome, result)
	}
}

func (m *Machine) describe(address keyspace.Address, op *peerpb.Write, outcome dedup.Outcome, result *pb.Result) {
	fill(result, outcome)
	switch outcome.Code {
	case pb.Code_CODE_BAD_STAMP:
		result.Stamp = int64(max(m.Time, m.dedup.Dropped()+1))
	case pb.Code_CODE_BUSY:
		if result.Message = "the counter is being unsalted"; m.Frozen != nil {
			result.Message = "the partition is being merged"
		} else if outcome.Number == entryIsFull {
			result.Number, result.Message = 0, tooManyLarge.Message
		}
	case pb.Code_CODE_OK:
		if op.Kind == pb.Kind_KIND_SALTING {
			result.Salt = m.SaltAt(address)
		} else {
			result.Salt = m.saltIn(address, peerpb.SaltRecord_PHASE_SALTED)
		}
	default:
		result.Message = explain(op, outcome)
	}
}

func (m *Machine) writeDeduplicated(address keyspace.Address, op *peerpb.Write) dedup.Outcome {
	outcome, fresh := m.screen(address, op)
	switch {
	case !fresh:
		return outcome
	case m.Txns.Intents.pendingAt(address) != nil:
		return dedup.Outcome{Code: pb.Code_CODE_LOCKED}
	case op.RequestId != "":
		outcome = m.writeRequest(address, op)
	default:
		outcome = m.execute(address, op)
	}
	if outcome.Code < pb.Code_CODE_MISROUTED {
		m.addToDedup(op, outcome)
	}
	return outcome
}

// refuseWrite returns why the partition takes no write at an address now, or CODE_OK.
func (s *State) refuseWrite(address keyspace.Address) pb.Code {
	switch {
	case !s.Range.Contains(address): // a split may have overtaken the proposal
		return pb.Code_CODE_MISROUTED
	case s.Frozen != nil:
		return pb.Code_CODE_BUSY
	}
	return pb.Code_CODE_OK
}

// screen reports whether a write belongs here and is new. If not, it returns the refusal, or the
// outcome that the write had before.
func (m *Machine) screen(address keyspace.Address, op *peerpb.Write) (outcome dedup.Outcome, fresh bool) {
	if code := m.refuseWrite(address); code != pb.Code_CODE_OK {
		return dedup.Outcome{Code: code}, false
	}
	write := numberOf(op)
	verdict, outcome := m.dedup.Check(write)
	switch {
	case verdict == dedup.Repeated:
		return outcome, false
	case verdict == dedup.Forgotten || write.Stamp > m.Time.Add(stampTolerance):
		return dedup.Outcome{Code: pb.Code_CODE_BAD_STAMP}, false
	case m.bucketed(address, op):
		return dedup.Outcome{Code: pb.Code_CODE_BUCKETED}, false
	}
	return dedup.Outcome{}, true
}

func numberOf(op *peerpb.Write) dedup.Write {
	return dedup.Write{
		Writer: dedup.Writer(op.Writer), Sequence: dedup.Sequence(op.Sequence),
		LowestOpen: dedup.Sequence(op.Sequence - min(op.OpenBehind, op.Sequence)), Stamp: storage.Timestamp(op.Stamp),
	}
}

func (m *Machine) addToDedup(op *peerpb.Write, outcome dedup.Outcome) {
	m.dedup.Add(numberOf(op), outcome)
	switch {
	case !m.dedup.Full():
	case m.rules >= version.RenewedRequests:
		m.dedup.EvictFlooders()
	default:
		m.dedup.EvictSilent()
	}
}

// bucketed reports whether a write belongs in a lane of a bucketed span. The last steps of unsalting
// do not: they stay with the salt record, which can outlive the key.
func (s *State) bucketed(address keyspace.Address, op *peerpb.Write) bool {
	return len(s.Spans) > 0 && s.Spans.Find(keyspace.Position{Address: address}) != nil && (op.Salting == nil || op.Generation == 0)
}

// writeRequest applies a write that has a request id, unless that id is remembered.
func (m *Machine) writeRequest(address keyspace.Address, op *peerpb.Write) dedup.Outcome {
	request, mark := storage.Request{Address: address, ID: op.RequestId}, fingerprint(op)
	if first := m.records.remembered(request); first != nil {
		if !bytes.Equal(first.Fingerprint, mark) {
			return dedup.Outcome{Code: pb.Code_CODE_REQUEST_ID_REUSED}
		}
		r := first.GetResult()
		if m.rules >= version.RenewedRequests {
			m.records.remember(request, mark, r)
		}
		return dedup.Outcome{Code: r.GetCode(), Found: r.GetFound(), Version: r.GetVersion(), Number: r.GetNumber(), ExpireTime: storage.Timestamp(r.GetExpireTime())}
	}
	outcome := m.execute(address, op)
	if outcome.Code >= pb.Code_CODE_MISROUTED { // it is yet to be applied
		return outcome
	}
	result := new(pb.Result)
	fill(result, outcome)
	m.records.remember(request, mark, result)
	return outcome
}

// remembered returns a request's row, or nil if there is none or it has expired.
func (r *records) remembered(request storage.Request) *peerpb.Remembered {
	if row := r.batch.Remembered(request); storage.Timestamp(row.GetExpireTime()) > r.Time {
		return row
	}
	return nil
}

// remember keeps a request's result for requestLife from now.
func (r *records) remember(request storage.Request, fingerprint []byte, result *pb.Result) {
	r.rememberFor(requestLife, request, fingerprint, result)
}

func (r *records) rememberFor(life time.Duration, request storage.Request, fingerprint []byte, result *pb.Result) {
	expiry := r.Time.Add(life)
	r.batch.Remember(request, &peerpb.Remembered{ExpireTime: int64(expiry), Fingerprint: fingerprint, Result: result})
	r.noteExpiry(expiry)
}

// fingerprint tells apart different requests that were given the same id. It is stored, so it is part
// of the disk format.
func fingerprint(op *peerpb.Write) []byte {
	head := fmt.Appendf(nil, "%d %d %d %t%d %t%d %t%d ", op.Kind, op.Delta, op.Ttl,
		op.Min != nil, op.GetMin(), op.Max != nil, op.GetMax(), op.IfVersion != nil, op.GetIfVersion())
	if op.ExpireTime != 0 {
		head = fmt.Appendf(append([]byte("at "), head...), "%d ", op.ExpireTime)
	}
	hash := sha256.New()
	hash.Write(head)
	hash.Write(op.Value)
	return hash.Sum(nil)[:16]
}

func fill(result *pb.Result, o dedup.Outcome) {
	result.Code, result.Found, result.Version, result.Number, result.ExpireTime = o.Code, o.Found, o.Version, o.Number, int64(o.ExpireTime)
}

func explain(op *peerpb.Write, o dedup.Outcome) string {
	switch o.Code {
	case pb.Code_CODE_VERSION_MISMATCH:
		return operation.Mismatch(op.GetIfVersion(), o.Version)
	case pb.Code_CODE_NOT_A_NUMBER:
		return "the value is not a decimal int64"
	case pb.Code_CODE_OUT_OF_RANGE:
		_, bound := bounded(o.Number, op)
		return operation.PassesBound(o.Number, op.Delta, bound)
	case pb.Code_CODE_INVALID:
		return whyNotText[whyNot(o.Number)]
	case pb.Code_CODE_REQUEST_ID_REUSED:
		return requestReused
	default:
		return ""
	}
}
