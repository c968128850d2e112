package metastore

import (
	"context"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// Steps returns the steps that were recorded and have not been forgotten.
func (r Records) Steps(ctx context.Context) ([]placement.Step, error) {
	records, err := list[peerpb.StepRecord](ctx, r, stepPrefix)
	return slicex.Map(records, stepFrom), err
}

// RecordStep stores a step that changes a partition, in place of any earlier one.
func (r Records) RecordStep(ctx context.Context, step placement.Step) error {
	_, err := r.put(ctx, numbered(stepPrefix, step.Partition), stepRecord(step), nil)
	return err
}

// ForgetStep deletes the record of a step.
func (r Records) ForgetStep(ctx context.Context, step placement.Step) error {
	return r.delete(ctx, numbered(stepPrefix, step.Partition))
}

// SpanOf returns a range as it is stored.
func SpanOf(r keyspace.Range) *peerpb.Span {
	return &peerpb.Span{Start: []byte(r.Start), End: []byte(r.End)}
}

// RangeOf is the inverse of SpanOf.
func RangeOf(span *peerpb.Span) keyspace.Range {
	return keyspace.Range{Start: keyspace.Address(span.GetStart()), End: keyspace.Address(span.GetEnd())}
}

func stepRecord(step placement.Step) *peerpb.StepRecord {
	return &peerpb.StepRecord{
		Action: string(step.Action), Partition: uint64(step.Partition), Epoch: uint64(step.Epoch), Range: SpanOf(step.Range),
		From: uint64(step.From), To: uint64(step.To), Lead: step.Lead, Right: step.Right.Proto(), SplitAt: slicex.Texts[[]byte](step.SplitAt),
		Leaders: slicex.Numbers[uint64](step.Leaders), Diagnosis: string(step.Diagnosis), Reason: reason.Plain(step.Reason), ReasonParts: reason.PartsOf(step.Reason),
		Actor: step.Actor,
	}
}

func stepFrom(record *peerpb.StepRecord) placement.Step {
	step := placement.Step{
		Action: placement.Action(record.GetAction()), Partition: keyspace.PartitionID(record.GetPartition()),
		Epoch: keyspace.Epoch(record.GetEpoch()), Range: RangeOf(record.GetRange()),
		From: keyspace.NodeID(record.GetFrom()), To: keyspace.NodeID(record.GetTo()), Lead: record.GetLead(),
		Right: keyspace.DescriptorFrom(record.GetRight()), SplitAt: slicex.Texts[keyspace.Address](record.GetSplitAt()),
		Leaders: slicex.Numbers[keyspace.NodeID](record.GetLeaders()), Diagnosis: hotspot.Diagnosis(record.GetDiagnosis()), Reason: reason.Verbatim(record.GetReason()),
		Actor: record.GetActor(),
	}
	if parts := record.GetReasonParts(); len(parts) > 0 {
		step.Reason = reason.Parts(parts)
	}
	return step
}
