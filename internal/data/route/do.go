package route

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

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

// Do takes over an operation and carries it out. It retries until it has a final
// result or the context ends. If it gives up, the code is CODE_UNKNOWN for a write that
// may have been applied or may yet be. Otherwise it is CODE_UNREACHABLE, or the last refusal:
// CODE_BUSY, CODE_THROTTLED, CODE_DISK_FULL, CODE_DENIED or CODE_UPGRADE_PENDING. The result may be shared, and must
// not be changed.
func (r *Router) Do(ctx context.Context, op *peerpb.Op) *pb.Result {
	switch op.Kind {
	case pb.Kind_KIND_GET:
		return r.get(ctx, op)
	case pb.Kind_KIND_PUT:
		return r.put(ctx, op)
	case pb.Kind_KIND_INCREMENT:
		return r.increment(ctx, op)
	case pb.Kind_KIND_ADD:
		return r.add(ctx, op)
	case pb.Kind_KIND_TXN, pb.Kind_KIND_READ_TXN:
		op.Key = r.hottestKey(op)
		return r.atHome(ctx, op)
	default:
		return r.atHome(ctx, op)
	}
}

var cannotKeepTTL = operation.Refusal(pb.Code_CODE_UPGRADE_PENDING, "puts that keep a key's expiry need active version 2: upgrade the nodes that kvctl status names")

// put carries out a put. A node of the first release calls one invalid if it keeps the key's expiry, and
// the client is told the real reason instead.
func (r *Router) put(ctx context.Context, op *peerpb.Op) *pb.Result {
	keeps := operation.KeepsTTL(op)
	result := r.atHome(ctx, op)
	if keeps && result.Code == pb.Code_CODE_INVALID && r.Forwarder == nil && !r.links.takesCombined.Load() {
		return cannotKeepTTL
	}
	return result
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
	result := r.settle(ctx, op)
	if operation.IsWrite(op) {
		r.wrote(op)
	}
	return result
}

// wrote makes sure that this router's cache never returns the value that a write replaced.
func (r *Router) wrote(op *peerpb.Op) {
	if r.hot.any() {
		r.hot.outdate(r.Directory().Home(keyspace.Tenant(op.Tenant), op.Key))
		r.hot.outdate(operation.Address(op))
		r.hot.outdate(plainAddress(op)) // it may have been cached before its span was known
		for _, call := range op.Calls {
			if operation.IsWrite(call) {
				r.wrote(&peerpb.Op{Tenant: op.Tenant, Lane: call.Lane, Key: call.Key})
			}
		}
	}
}
