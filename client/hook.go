package client

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Call describes a call that has ended. Its kind and outcome have few values, so they make good labels.
type Call struct {
	// Kind is get, put, delete, expire, increment, add, scan, txn or read_txn, as in the nodes' metrics.
	// An Append is a put, a Persist is an expire, and a transaction that only reads is a read_txn.
	Kind   string
	Tenant string
	// Duration is how long the caller waited, through all retries.
	Duration time.Duration
	// Outcome is ok, or else names the error: not_found, invalid, version_mismatch, not_a_number,
	// out_of_range, unavailable, throttled, disk_full, denied or unknown_outcome.
	Outcome string
	// Err is nil if the outcome is ok.
	Err error
	// Attempts is 1 plus the times that the call was sent again. An increment or an add that was
	// combined with others does not count the retries that they shared.
	Attempts int
}

// WithCallHook has a function called at the end of each call, for metrics or tracing. It runs on the
// caller's goroutine with the caller's context, so it must be quick and safe for concurrent use.
//
// Each page of a scan is a call, and so is each read and commit of [Tenant.Update]. Watches are not
// reported, and neither are calls that the client finds invalid before it sends them.
func WithCallHook(hook func(context.Context, Call)) Option {
	return Option{func(c *dialConfig) {
		if c.hook = nil; hook != nil {
			c.hook = &callHook{hook}
		}
	}}
}

// callHook is held by pointer, so that a Tenant stays comparable.
type callHook struct{ report func(context.Context, Call) }

// observe makes a call and reports it.
func (h *callHook) observe(ctx context.Context, kind pb.Kind, tenant string, call func(context.Context) error) {
	var retries atomic.Int32
	began := time.Now()
	err := call(route.WithRetryCount(ctx, &retries))
	h.report(ctx, Call{
		Kind: kindNames[kind], Tenant: cmp.Or(tenant, "default"), Duration: time.Since(began), Outcome: outcomeOf(err), Err: err, Attempts: 1 + int(retries.Load()),
	})
}

var kindNames = func() map[pb.Kind]string {
	names := map[pb.Kind]string{}
	for kind, name := range pb.Kind_name {
		names[pb.Kind(kind)] = strings.ToLower(strings.TrimPrefix(name, "KIND_"))
	}
	return names
}()

var outcomes = map[error]string{
	ErrNotFound: "not_found", ErrInvalid: "invalid", ErrVersionMismatch: "version_mismatch", ErrNotANumber: "not_a_number", ErrOutOfRange: "out_of_range",
	ErrUnavailable: "unavailable", ErrThrottled: "throttled", ErrDiskFull: "disk_full", ErrDenied: "denied",
}

func outcomeOf(err error) string {
	if err == nil {
		return "ok"
	}
	for kind, outcome := range outcomes {
		if errors.Is(err, kind) {
			return outcome
		}
	}
	return "unknown_outcome"
}
