package operation

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// IsWrite reports whether an operation may change a key.
func IsWrite(op *peerpb.Op) bool { return !Reads.Of(op.Kind) }

// Crowded reports whether a write's sender has many other writes under way. Its own batches are
// then about as large as a funnel's, so a funnel would only add a hop. An Add is never crowded,
// because a sender that learns of a funnel also starts to sum its Adds.
func Crowded(op *peerpb.Op) bool {
	const ownBatchWrites = 32
	return op.OpenBehind+uint64(op.Absorbed) >= ownBatchWrites && !Summable.Of(op.Kind)
}

// Address returns the address of an operation's key.
func Address(op *peerpb.Op) keyspace.Address {
	return keyspace.Encode(keyspace.Tenant(op.Tenant), keyspace.Lane(op.Lane), op.Key)
}

// ScanRange returns the addresses that a scan asks for.
func ScanRange(op *peerpb.Op) keyspace.Range {
	return keyspace.KeyRange(keyspace.Tenant(op.Tenant), keyspace.Lane(op.Lane), op.Key, op.GetScan().GetEnd())
}

// Position returns what picks the partition that executes an operation.
func Position(op *peerpb.Op) keyspace.Position {
	if op.GetScan().GetReverse() {
		return keyspace.Position{Address: ScanRange(op).End, Before: true}
	}
	return keyspace.Position{Address: Address(op)}
}

// Weight estimates the memory and the message space that an operation takes.
func Weight(op *peerpb.Op) int {
	const overhead = 128
	weight := overhead + len(op.Tenant) + len(op.Key) + len(op.Value) + len(op.RequestId) + len(op.GetScan().GetEnd()) + op.Step.SizeVT() + op.Work.SizeVT()
	for _, call := range op.Calls {
		weight += overhead + len(call.Key) + len(call.Value)
	}
	return weight
}

// AddsData reports whether an operation is one that a lack of space refuses.
func AddsData(op *peerpb.Op) bool {
	return Grows.Of(op.Kind) || slices.ContainsFunc(op.Calls, AddsData)
}

// Final reports whether a result settles its operation, so that no retry could
// change it.
func Final(result *pb.Result) bool { return result.Code < pb.Code_CODE_MISROUTED }

// Elsewhere reports whether a result says that its operation was never applied at this
// address, and has to go to another or be planned again.
func Elsewhere(result *pb.Result) bool {
	return result.Code == pb.Code_CODE_BUCKETED || result.Code == pb.Code_CODE_STRIPE_CLOSED || result.Code == pb.Code_CODE_START_OVER
}

// Refusal returns a result that has only a code and its explanation.
func Refusal(code pb.Code, message string) *pb.Result {
	return &pb.Result{Code: code, Message: message}
}

// BusyRetry is how long a caller is told to wait after a node was too busy.
const BusyRetry = 200 * time.Millisecond

// RetryAfter returns how long to wait after a refusal for want of time or room.
func RetryAfter(result *pb.Result) time.Duration {
	switch {
	case result.RetryAfter > 0:
		return time.Duration(result.RetryAfter)
	case result.Code == pb.Code_CODE_DISK_FULL:
		return 5 * time.Second
	}
	return BusyRetry
}

// Scanned returns the part of a scan's range that a result covers.
func Scanned(op *peerpb.Op, result *pb.ScanResult) keyspace.Range {
	read := ScanRange(op)
	resume := keyspace.Encode(keyspace.Tenant(op.Tenant), keyspace.Lane(op.Lane), result.GetResume())
	if result.GetMore() && op.Scan.Reverse {
		read.Start = resume
	} else if result.GetMore() {
		read.End = resume
	}
	return read
}
