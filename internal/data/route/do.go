package route

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A deadline further off than this is not worth sending.
const longestDeadline = time.Minute

var tooLate = operation.Refusal(pb.Code_CODE_UNREACHABLE, "the call ended before it was sent")

// forgotten ends a write of which no attempt was applied, and whose number a partition no longer
// takes: the router has sent so many since that their rows were evicted from the retry table.
// The write is then sent as a new one, at most maxRenumberings times.
var forgotten = operation.Refusal(pb.Code_CODE_BUSY, "the write waited while too many later ones went ahead")

const maxRenumberings = 3

// Error is a result that is not CODE_OK.
type Error struct{ Result *pb.Result }

func (e *Error) Error() string {
	if e.Result.Code == pb.Code_CODE_UNKNOWN {
		return "outcome unknown: " + e.Result.Message
	}
	return e.Result.Message
}

// Err returns nil for CODE_OK, and otherwise an *Error.
func Err(result *pb.Result) error {
	if result.Code == pb.Code_CODE_OK {
		return nil
	}
	return &Error{result}
}

// Do carries an operation out, which it takes over, and retries until it has a final
// result or the context ends. If it gives up, the code is CODE_UNKNOWN for a write that
// may have been applied or may yet be. Otherwise it is CODE_UNREACHABLE, or the last refusal:
// CODE_BUSY, CODE_THROTTLED, CODE_DISK_FULL or CODE_DENIED. The result may be shared, and must
// not be changed.
func (r *Router) Do(ctx context.Context, op *peerpb.Op) *pb.Result {
	switch op.Kind {
	case pb.Kind_KIND_GET:
		return r.get(ctx, op)
	case pb.Kind_KIND_ADD:
		return r.add(ctx, op)
	default:
		return r.atHome(ctx, op)
	}
}

// atHome carries an operation out where its key is stored: in lane 0 or, if that has been
// bucketed, in the key's lane.
func (r *Router) atHome(ctx context.Context, op *peerpb.Op) *pb.Result {
	for refused := false; ; refused = true {
		placed := r.place(op)
		if refused && placed == op && !r.refreshAndWait(ctx) {
			return tooLate
		}
		if refused && placed == op {
			placed = op.CloneVT() // it gets a new number
		}
		if result := r.DoAt(ctx, placed); result.Code != pb.Code_CODE_BUCKETED {
			r.hotWrites.learn(op, result)
			return result
		}
	}
}

// place returns the operation with its key's lane, if that is known not to be 0.
func (r *Router) place(op *peerpb.Op) *peerpb.Op {
	if !r.anySpans.Load() {
		return op
	}
	span := r.Directory().SpanAt(operation.Position(op))
	if span == nil {
		return op
	}
	op = op.CloneVT()
	op.Lane, op.VersionFloor = uint32(span.Lane(op.Key)), max(op.VersionFloor, span.VersionFloor)
	return op
}

// DoAt is Do at just the address that the operation names. It may also return a refusal
// that says to go elsewhere.
func (r *Router) DoAt(ctx context.Context, op *peerpb.Op) *pb.Result {
	if ctx.Err() != nil {
		return tooLate
	}
	if refusal := r.gates.await(ctx, op); refusal != nil {
		return refusal
	}
	if op.Deadline == 0 {
		r.SetDeadline(ctx, op)
	}
	if !operation.IsWrite(op) {
		return r.retry(ctx, op)
	}
	result := r.writeOnce(ctx, op)
	for tries := 0; result == forgotten && tries < maxRenumberings; tries++ {
		result = r.writeOnce(ctx, op.CloneVT())
	}
	r.wrote(op)
	return result
}

// writeOnce numbers a write, and retries it under that number.
func (r *Router) writeOnce(ctx context.Context, op *peerpb.Op) *pb.Result {
	r.writer.begin(op)
	defer r.writer.finish(op.Sequence)
	op.Stamp = r.network.now().UnixNano()
	return r.retry(ctx, op)
}

// wrote keeps this router from reading, out of its cache, what a write replaced.
func (r *Router) wrote(op *peerpb.Op) {
	if r.hot.any() {
		r.hot.outdate(r.Directory().Home(keyspace.Tenant(op.Tenant), op.Key))
		r.hot.outdate(operation.Address(op))
		r.hot.outdate(plainAddress(op)) // it may have been cached before its span was known
	}
}

// SetDeadline tells the nodes when the caller will stop waiting.
func (r *Router) SetDeadline(ctx context.Context, op *peerpb.Op) {
	if deadline, bounded := ctx.Deadline(); bounded {
		if left := time.Until(deadline); left < longestDeadline {
			op.Deadline = r.network.now().Add(left).UnixNano()
		}
	}
}
