package traffic

import (
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// callOf converts a request to its gRPC form. The request must not be a scan or a transaction.
func callOf(r history.Request) *pb.Call {
	key, call := []byte(r.Key), &pb.Call{}
	switch r.Kind {
	case history.Put:
		put := &pb.PutRequest{Tenant: r.Tenant, Key: key, Value: valueOf(r), Ttl: optional(r.TTL), KeepTtl: r.KeepTTL, IfVersion: (*uint64)(r.IfVersion), RequestId: r.RequestID}
		if !r.ExpireTime.IsZero() {
			put.ExpireTime = timestamppb.New(r.ExpireTime)
		}
		call.Request = &pb.Call_Put{Put: put}
	case history.Delete:
		call.Request = &pb.Call_Delete{Delete: &pb.DeleteRequest{Tenant: r.Tenant, Key: key, IfVersion: (*uint64)(r.IfVersion), RequestId: r.RequestID}}
	case history.Expire:
		call.Request = &pb.Call_Expire{Expire: &pb.ExpireRequest{Tenant: r.Tenant, Key: key, Ttl: optional(r.TTL), RequestId: r.RequestID}}
	case history.Increment:
		call.Request = &pb.Call_Increment{Increment: &pb.IncrementRequest{Tenant: r.Tenant, Key: key, Delta: r.Delta, Min: r.Min, Max: r.Max, RequestId: r.RequestID}}
	case history.Add:
		call.Request = &pb.Call_Add{Add: &pb.AddRequest{Tenant: r.Tenant, Key: key, Delta: r.Delta, RequestId: r.RequestID}}
	case history.Check:
		call.Request = &pb.Call_Check{Check: &pb.CheckRequest{Key: key, IfVersion: uint64(*r.IfVersion)}}
	default:
		get := &pb.GetRequest{Tenant: r.Tenant, Key: key, MaxStaleness: optional(r.MaxStaleness)}
		if r.Strict {
			get.MaxStaleness = durationpb.New(0)
		}
		call.Request = &pb.Call_Get{Get: get}
	}
	return call
}

func replyOf(result *pb.CallResult) history.Reply {
	got := result.GetGet()
	return history.Reply{
		Outcome: history.Done,
		Found:   got.GetFound() || result.GetDelete().GetDeleted() || result.GetExpire().GetFound(),
		Version: history.Version(max(got.GetVersion(), result.GetPut().GetVersion())),
		Number:  result.GetIncrement().GetValue(),
		Value:   string(got.GetValue()), Expires: got.GetExpireTime() != nil, Age: got.GetAge().AsDuration(),
	}
}

func optional(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

// grpcFailure converts a gRPC error to a reply. Only the codes that the API defines as "not
// applied" count as a refusal, and all others as an unknown outcome.
func grpcFailure(err error) history.Reply {
	reply := history.Reply{Outcome: history.Refused, Error: err.Error()}
	info := rpc.ErrorInfo(err)
	if index, err := strconv.Atoi(info.GetMetadata()["index"]); err == nil {
		reply.Index = &index
	}
	switch code, reason := status.Code(err), info.GetReason(); {
	case code == codes.FailedPrecondition && reason == "UPGRADE_PENDING", code == codes.ResourceExhausted && reason == "BUSY":
		reply.Reason = history.Unavailable
	case code == codes.FailedPrecondition && reason == "NOT_A_NUMBER":
		reply.Reason = history.NotANumber
	case code == codes.FailedPrecondition:
		reply.Reason = history.VersionMismatch
	case code == codes.OutOfRange:
		reply.Reason = history.OutOfRange
	case code == codes.ResourceExhausted:
		reply.Reason = history.Throttled
	case code == codes.InvalidArgument || code == codes.Unauthenticated || code == codes.PermissionDenied:
		reply.Reason = history.Invalid
	default:
		reply.Outcome = history.Unknown
	}
	return reply
}

// scanEnd returns where the range of a scan ends, or of a get that is made by a scan.
func scanEnd(r history.Request) string {
	if r.ByScan {
		return r.Key + "\x00"
	}
	return r.EndKey
}

// addScanned records one item of a scan, with as much of it as the request's checks need.
func addScanned(reply *history.Reply, r history.Request, key string, value []byte, version history.Version) {
	reply.Keys = append(reply.Keys, key)
	if r.Workload == history.Twin {
		reply.Values = append(reply.Values, string(value))
	}
	if r.ByScan {
		reply.Found, reply.Value, reply.Version = true, string(value), version
	}
}
