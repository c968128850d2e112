package client

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// watchError returns the kind of error that the end of a watch's stream stands for.
func watchError(ctx context.Context, failure error) error {
	ended := status.Convert(failure)
	refusal := operation.Refusal(pb.Code_CODE_UNREACHABLE, ended.Message())
	switch code := ended.Code(); {
	case code == codes.InvalidArgument:
		refusal.Code = pb.Code_CODE_INVALID
	case isOtherCluster(failure):
	case code == codes.Unauthenticated, code == codes.PermissionDenied:
		refusal.Code = pb.Code_CODE_DENIED
	case code == codes.Unimplemented:
		refusal.Message = "watches need active version 2, and a node runs a kvd that does not have them"
	case rpc.ErrorInfo(failure).GetReason() == "THROTTLED":
		refusal.Code = pb.Code_CODE_THROTTLED
	}
	return errorOf(ctx, refusal)
}

// isOtherCluster reports whether a node's address has been taken over by a member of another cluster.
func isOtherCluster(failure error) bool { return rpc.ErrorInfo(failure).GetReason() == "OTHER_CLUSTER" }
