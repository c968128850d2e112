package gateway

import (
	"fmt"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/wire"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const errorDomain = "heatsink"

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
	details := []protoadapt.MessageV1{&errdetails.ErrorInfo{Domain: errorDomain, Reason: refusal.reason, Metadata: particulars(result)}}
	if refusal.code == codes.ResourceExhausted {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(wire.RetryAfter(result))})
	}
	return detailed(refusal.code, result.Message, details...)
}

func otherCluster(message string) error {
	return detailed(codes.PermissionDenied, message, &errdetails.ErrorInfo{Domain: errorDomain, Reason: "OTHER_CLUSTER"})
}

func detailed(code codes.Code, message string, details ...protoadapt.MessageV1) error {
	s, err := status.New(code, message).WithDetails(details...)
	if err != nil {
		return status.Error(code, message)
	}
	return s.Err()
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

func invalidf(format string, args ...any) error {
	return errorOf(wire.Refusal(pb.Code_CODE_INVALID, fmt.Sprintf(format, args...)))
}
