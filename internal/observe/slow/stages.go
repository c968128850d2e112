package slow

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Stage is a part of a call's way. The monitoring guide explains each.
type Stage string

// These are the stages, in the order in which a call meets them.
const (
	Admission   Stage = "admission"
	Retries     Stage = "retries"
	Batching    Stage = "batching"
	Forwarding  Stage = "forwarding"
	Locks       Stage = "locks"
	Replication Stage = "replication"
	ReadIndex   Stage = "read-index"
	// These three are made of several operations, which are not timed apart.
	Transaction Stage = "transaction"
	Script      Stage = "script"
	Scan        Stage = "scan"
	// Other is a remainder that nothing explains.
	Other Stage = "other"
)

// Stages divides a call's duration, and returns the longest part first. It takes the call's wait for
// admission, the timing of its last attempt if that was slow, and the stage that explains the remainder.
func Stages(took, admission time.Duration, last *pb.Timing, remainder Stage) (stages []*pb.SlowStage) {
	add := func(stage Stage, spent time.Duration) {
		// An attempt that was shared may have begun before the call did.
		if spent = min(spent, took); spent > 0 {
			stages, took = append(stages, &pb.SlowStage{Name: string(stage), Duration: durationpb.New(spent)}), took-spent
		}
	}
	add(Admission, admission)
	add(Replication, time.Duration(last.GetReplication()))
	add(ReadIndex, time.Duration(last.GetReadIndex()))
	add(Locks, time.Duration(last.GetLocks()))
	add(Forwarding, time.Duration(last.GetForwarding()))
	add(Batching, time.Duration(last.GetBatching()))
	if remainder == Retries && took < Threshold { // it may as well have been one quick attempt
		remainder = Other
	}
	add(remainder, took)
	slices.SortStableFunc(stages, func(a, b *pb.SlowStage) int { return cmp.Compare(b.Duration.AsDuration(), a.Duration.AsDuration()) })
	return stages
}
