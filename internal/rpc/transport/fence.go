package transport

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// Every member that a recovery keeps has stopped before any runs in the new incarnation. So a node that
// still calls from an earlier one was given up, and is told to stop. It keeps trying to open its links,
// and so finds out as soon as it can reach one node of the new incarnation.

const fencedReason = "FENCED"

// checkIncarnation returns a gRPC error unless a caller is of this node's incarnation.
func (t *Transport) checkIncarnation(ctx context.Context, from keyspace.NodeID) error {
	theirs := rpc.CallerIncarnation(ctx)
	switch {
	case theirs < t.config.Incarnation:
		return rpc.Failure{Code: codes.PermissionDenied, Reason: fencedReason, Message: fmt.Sprintf("the cluster was recovered without node %d", from)}.Err()
	case slices.Contains(t.config.Lost, from): // neither side can tell which one the operator wants
		return status.Errorf(codes.PermissionDenied, "nodes %d and %d were each recovered without the other; stop one side for good", from, t.config.Node)
	}
	return rpc.CheckIncarnation(t.config.Incarnation, theirs)
}

// noteRefusal looks at why a link broke.
func (t *Transport) noteRefusal(err error) {
	if rpc.ErrorInfo(err).GetReason() == fencedReason && t.config.Fenced != nil {
		t.config.Fenced()
	}
}
