package fsm

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/dedup"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

// This file deduplicates the steps of transactions. Only a prepare and a decide need that, since the
// other steps change nothing when they come again.

// largeResultLife is how long the result of a transaction is kept for retries, if it is too large for the
// deduplication table.
const largeResultLife = time.Minute

// writeStep is Write for a step of a transaction.
func (m *Machine) writeStep(address keyspace.Address, op *peerpb.Write, result *pb.Result) {
	r, refusal := m.takeStep(address, op)
	switch {
	case result == nil:
	case r == nil:
		m.describe(address, op, dedup.Outcome{Code: refusal}, result)
	default:
		result.Code, result.Message, result.Index, result.Results, result.Repeated = r.Code, r.Message, r.Index, r.Results, r.Repeated
		result.Found, result.Value, result.Version, result.Number, result.ExpireTime, result.Stamp = r.Found, r.Value, r.Version, r.Number, r.ExpireTime, r.Stamp
	}
}

// takeStep returns a step's result, or else one of the refusals that any write may get.
func (m *Machine) takeStep(address keyspace.Address, op *peerpb.Write) (*pb.Result, pb.Code) {
	if refusal := m.refuseWrite(address); refusal != pb.Code_CODE_OK {
		return nil, refusal
	}
	preparing := op.Step.Kind == peerpb.TxnStep_KIND_PREPARE
	if !preparing && op.Step.Kind != peerpb.TxnStep_KIND_DECIDE {
		return m.steps.finish(address, op), pb.Code_CODE_OK
	}
	switch outcome, fresh := m.screen(address, op); {
	case fresh:
	case outcome.Code >= pb.Code_CODE_MISROUTED:
		return nil, outcome.Code
	case preparing:
		return preparedBefore, pb.Code_CODE_OK
	default:
		return m.records.firstResult(address, op, outcome), pb.Code_CODE_BAD_STAMP
	}
	if preparing {
		result := m.steps.prepare(op)
		if operation.Final(result) {
			m.addToDedup(op, dedup.Outcome{})
		}
		return result, pb.Code_CODE_OK
	}
	result := m.steps.decide(op)
	if operation.Final(result) {
		m.addToDedup(op, m.records.keepResult(address, op, result))
	}
	return result, pb.Code_CODE_OK
}

// The results of a prepare are not kept, so a coordinator that has lost them begins a new attempt.
var preparedBefore = operation.Refusal(pb.Code_CODE_START_OVER, "the reply to a prepare was lost")

// LargeResultRow returns the row that holds a numbered transaction's result if that is large. Its id
// is not UTF-8, unlike a caller's request_id.
func LargeResultRow(decider keyspace.Address, writer, sequence uint64) storage.Request {
	id := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{0xff}, writer), sequence)
	return storage.Request{Address: decider, ID: string(id)}
}

// keepResult returns a decided transaction's row for the deduplication table.
func (r *records) keepResult(address keyspace.Address, op *peerpb.Write, result *pb.Result) dedup.Outcome {
	if result.SizeVT() > dedup.MaxDetailsBytes {
		if !op.Step.ReadOnly { // that can simply be read again
			r.rememberFor(largeResultLife, LargeResultRow(address, op.Writer, op.Sequence), nil, result)
		}
		return dedup.Outcome{Code: result.Code}
	}
	return dedup.Outcome{Code: result.Code, Details: string(encode(result))}
}

// firstResult returns the result of a transaction that was decided before, or nil if that is no longer kept.
func (r *records) firstResult(address keyspace.Address, op *peerpb.Write, outcome dedup.Outcome) *pb.Result {
	if outcome.Details == "" {
		return asRepeat(r.remembered(LargeResultRow(address, op.Writer, op.Sequence)).GetResult())
	}
	result := new(pb.Result)
	if err := result.UnmarshalVT([]byte(outcome.Details)); err != nil {
		panic(fmt.Sprintf("partition %d at index %d: the result of write %d of writer %x: %v", r.ID, r.Applied, op.Sequence, op.Writer, err))
	}
	result.Repeated = true
	return result
}

func asRepeat(first *pb.Result) *pb.Result {
	if first == nil {
		return nil
	}
	repeat := first.CloneVT()
	repeat.Repeated = true
	return repeat
}

func encode(message interface{ MarshalVT() ([]byte, error) }) []byte {
	encoded, err := message.MarshalVT()
	if err != nil {
		panic(fmt.Sprintf("cannot encode %v: %v", message, err))
	}
	return encoded
}
