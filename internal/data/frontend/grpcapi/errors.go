package grpcapi

import (
	"strconv"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// refusals gives the gRPC code and the ErrorInfo reason of each result that ends a call.
var refusals = map[pb.Code]struct {
	code   codes.Code
	reason string
}{
	pb.Code_CODE_INVALID:           {codes.InvalidArgument, "INVALID_ARGUMENT"},
	pb.Code_CODE_REQUEST_ID_REUSED: {codes.InvalidArgument, "REQUEST_ID_REUSED"},
	pb.Code_CODE_VERSION_MISMATCH:  {codes.FailedPrecondition, "VERSION_MISMATCH"},
	pb.Code_CODE_NOT_A_NUMBER:      {codes.FailedPrecondition, "NOT_A_NUMBER"},
	pb.Code_CODE_OUT_OF_RANGE:      {codes.OutOfRange, "OUT_OF_RANGE"},
	pb.Code_CODE_BUSY:              {codes.ResourceExhausted, "BUSY"},
	pb.Code_CODE_THROTTLED:         {codes.ResourceExhausted, "THROTTLED"},
	pb.Code_CODE_DISK_FULL:         {codes.ResourceExhausted, "DISK_FULL"},
	pb.Code_CODE_DENIED:            {codes.PermissionDenied, "PERMISSION_DENIED"},
	pb.Code_CODE_UPGRADE_PENDING:   {codes.FailedPrecondition, "UPGRADE_PENDING"},
	pb.Code_CODE_EXPIRED:           {codes.DeadlineExceeded, "DEADLINE_PASSED"},
	pb.Code_CODE_UNREACHABLE:       {codes.Unavailable, "UNREACHABLE"},
	pb.Code_CODE_UNKNOWN:           {codes.Unavailable, "OUTCOME_UNKNOWN"},
}

// errorOf returns the gRPC error for what the router gave, or nil.
func errorOf(result *pb.Result) error {
	if result.Code == pb.Code_CODE_OK {
		return nil
	}
	refusal, ok := refusals[result.Code]
	if !ok {
		refusal = refusals[pb.Code_CODE_UNKNOWN]
	}
	metadata := particulars(result)
	if result.Index != nil {
		if metadata == nil {
			metadata = map[string]string{}
		}
		metadata["index"] = strconv.FormatUint(uint64(*result.Index), 10)
	}
	return rpc.Failure{
		Code: refusal.code, Reason: refusal.reason, Metadata: metadata, Message: result.Message, RetryAfter: operation.RetryAfter(result),
	}.Err()
}

func otherCluster(message string) error {
	return rpc.Failure{Code: codes.PermissionDenied, Reason: "OTHER_CLUSTER", Message: message}.Err()
}

var causes = map[pb.Throttled_Cause]string{
	pb.Throttled_CAUSE_OVERLOAD:      "overload",
	pb.Throttled_CAUSE_RATE_LIMIT:    "rate-limit",
	pb.Throttled_CAUSE_STORAGE_LIMIT: "storage-limit",
}

// particulars returns why a call was throttled, or what a failed condition found, which saves
// the caller a read.
func particulars(result *pb.Result) map[string]string {
	if result.Code == pb.Code_CODE_THROTTLED {
		return map[string]string{"cause": causes[result.Hint.GetThrottled().GetCause()]}
	}
	if result.Code < pb.Code_CODE_VERSION_MISMATCH || result.Code > pb.Code_CODE_OUT_OF_RANGE {
		return nil
	}
	found := map[string]string{"version": strconv.FormatUint(result.Version, 10)}
	if result.Code == pb.Code_CODE_OUT_OF_RANGE {
		found["value"] = strconv.FormatInt(result.Number, 10)
	}
	if result.ExpireTime != 0 {
		found["expire_time"] = time.Unix(0, result.ExpireTime).UTC().Format(time.RFC3339Nano)
	}
	return found
}
