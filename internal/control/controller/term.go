package controller

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// ErrNoController is the gRPC error of a node that neither runs the controller nor knows where it runs.
var ErrNoController = status.Error(codes.Unavailable, "the cluster has no controller: the system partition has no leader that this node can reach; "+
	"if most of its nodes are gone for good, see `kvctl recover --help`")

// ErrDeposed says that a controller has stopped because its raft term is over.
var ErrDeposed = errors.New("this node no longer leads the system partition")

// term is the lifetime of one controller.
type term struct {
	ctx  context.Context // ends when the controller stops
	stop context.CancelCauseFunc
	// began is when the controller became able to take reports, by the monotonic clock. beganAt is the same
	// moment on the cluster's clock.
	began, beganAt time.Time
	warm           chan struct{} // closed once the nodes have had time to report
}

// awaitWarm waits until the nodes have had time to report. It fails if the controller stops or the caller leaves.
func (t *term) awaitWarm(ctx context.Context) error {
	select {
	case <-t.warm:
	case <-t.ctx.Done():
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
	if t.ctx.Err() != nil {
		return ErrNoController
	}
	return nil
}

// now returns the cluster's time. It never jumps, whatever the clocks do during the term.
func (t *term) now() time.Time { return t.beganAt.Add(time.Since(t.began)) }

// await waits until done returns true, for at most a timeout, and only while the caller and the
// controller last.
func (t *term) await(ctx context.Context, timeout time.Duration, done func() bool) {
	for began := time.Now(); !done() && time.Since(began) < timeout && t.ctx.Err() == nil && syncx.Sleep(ctx, pollInterval); {
	}
}
