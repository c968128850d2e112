package client

import (
	"context"
	"errors"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// The kinds of error, for [errors.Is]. With all but the last, nothing was changed.
var (
	// ErrNotFound means that the key is absent or has expired.
	ErrNotFound = errors.New("key not found")
	// ErrInvalid means that the call is malformed or past a limit.
	ErrInvalid = errors.New("invalid argument")
	// ErrVersionMismatch means that the key is not at the version given with [IfVersion].
	ErrVersionMismatch = errors.New("version mismatch")
	// ErrNotANumber means that the key's value is no decimal int64.
	ErrNotANumber = errors.New("not a number")
	// ErrOutOfRange means that the counter would pass [Min], [Max] or the range of int64.
	ErrOutOfRange = errors.New("out of range")
	// ErrUnavailable means that the cluster could not take the call in time, or has to finish an
	// upgrade first.
	ErrUnavailable = errors.New("unavailable")
	// ErrThrottled means that the call is past an operator's limit, or is among those that
	// overload a node, and that waiting for its turn would have taken too long.
	ErrThrottled = errors.New("throttled")
	// ErrDiskFull means that the key's partition has no room for the write.
	ErrDiskFull = errors.New("disk full")
	// ErrDenied means that the client's token is not valid, or does not allow the call.
	ErrDenied = errors.New("denied")
	// ErrUnknownOutcome means that the write may have been applied, or may yet be. It is
	// safe to repeat if it had a [RequestID].
	ErrUnknownOutcome = errors.New("outcome unknown")
)

// Error is a call's failure. It matches one of the kinds above and, if the call's context
// ended, that context's error too.
type Error struct {
	// After a failed condition, these describe the key as it was found. Version is 0 if it
	// was absent, and Value is set for [ErrOutOfRange].
	Version    Version
	Value      int64
	ExpireTime time.Time
	// Index is the place, from 0, of the call that made a transaction fail. It is -1 if no one call did.
	Index int
	// RetryAfter is how long to wait before trying again, after [ErrThrottled] or [ErrDiskFull].
	RetryAfter time.Duration

	kind, cause error
	message     string
}

// Error implements error.
func (e *Error) Error() string { return e.kind.Error() + ": " + e.message }

// Unwrap returns the kind of error, and the context's if there is one.
func (e *Error) Unwrap() []error {
	if e.cause == nil {
		return []error{e.kind}
	}
	return []error{e.kind, e.cause}
}

func invalid(err error) error { return errorOf(context.Background(), operation.Invalid(err)) }

func dialError(ctx context.Context, credentials rpc.Credentials, err error) error {
	if refused, ok := errors.AsType[*route.Error](err); ok && refused.Result.Code == pb.Code_CODE_DENIED {
		return errorOf(ctx, refused.Result)
	}
	failure := "no endpoint answered"
	if !credentials.Secure() {
		failure += " without TLS" // a node with TLS just hangs up
	}
	return &Error{Index: -1, kind: ErrUnavailable, message: failure + ": " + err.Error(), cause: ctx.Err()}
}

func errorOf(ctx context.Context, result *pb.Result) error {
	if result.Code == pb.Code_CODE_OK {
		return nil
	}
	e := &Error{Version: Version(result.Version), Value: result.Number, ExpireTime: timeOf(result.ExpireTime), Index: -1, message: result.Message}
	if result.Index != nil {
		e.Index = int(*result.Index)
	}
	switch result.Code {
	case pb.Code_CODE_INVALID, pb.Code_CODE_REQUEST_ID_REUSED:
		e.kind = ErrInvalid
	case pb.Code_CODE_VERSION_MISMATCH:
		e.kind = ErrVersionMismatch
	case pb.Code_CODE_NOT_A_NUMBER:
		e.kind = ErrNotANumber
	case pb.Code_CODE_OUT_OF_RANGE:
		e.kind = ErrOutOfRange
	case pb.Code_CODE_UNREACHABLE, pb.Code_CODE_BUSY, pb.Code_CODE_UPGRADE_PENDING:
		e.kind, e.cause = ErrUnavailable, ctx.Err()
	case pb.Code_CODE_THROTTLED:
		e.kind, e.cause, e.RetryAfter = ErrThrottled, ctx.Err(), operation.RetryAfter(result)
	case pb.Code_CODE_DISK_FULL:
		e.kind, e.RetryAfter = ErrDiskFull, operation.RetryAfter(result)
	case pb.Code_CODE_DENIED:
		e.kind = ErrDenied
	default:
		e.kind, e.cause = ErrUnknownOutcome, ctx.Err()
	}
	return e
}

func timeOf(unixNano int64) time.Time {
	if unixNano == 0 {
		return time.Time{}
	}
	return time.Unix(0, unixNano)
}
