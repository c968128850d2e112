package grpcapi

import (
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// translated is the operation that a request stands for, and why it is invalid, if it is.
type translated struct {
	op      *peerpb.Op
	invalid error
}

func withTTL(op *peerpb.Op, ttl *durationpb.Duration) translated {
	switch {
	case ttl == nil:
		return translated{op: op}
	case ttl.CheckValid() != nil:
		return translated{op, errors.New("ttl is not a valid duration")}
	}
	op.Ttl = int64(ttl.AsDuration())
	return translated{op, operation.CheckTTL(ttl.AsDuration())}
}

func getOp(r *pb.GetRequest) translated {
	op := &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: r.Tenant, Key: r.Key}
	if r.MaxStaleness != nil {
		if r.MaxStaleness.CheckValid() != nil {
			return translated{op, errors.New("max_staleness is not a valid duration")}
		}
		op.MaxStaleness = new(int64(r.MaxStaleness.AsDuration()))
	}
	return translated{op: op}
}

func putOp(r *pb.PutRequest) translated {
	op := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: r.Tenant, Key: r.Key, Value: r.Value, IfVersion: r.IfVersion, RequestId: r.RequestId, Bulk: r.Bulk}
	var invalid error
	switch {
	case r.KeepTtl && r.ExpireTime != nil:
		invalid = operation.ErrTwoExpiries
	case r.KeepTtl:
		op.ExpireTime = operation.KeepTTL
	case r.ExpireTime == nil:
	case r.ExpireTime.CheckValid() != nil:
		invalid = errors.New("expire_time is not a valid timestamp; it counts seconds since 1970")
	default:
		op.ExpireTime, invalid = operation.ExpireTime(r.ExpireTime.AsTime())
	}
	if invalid != nil {
		return translated{op, invalid}
	}
	return withTTL(op, r.Ttl)
}

func deleteOp(r *pb.DeleteRequest) translated {
	return translated{op: &peerpb.Op{Kind: pb.Kind_KIND_DELETE, Tenant: r.Tenant, Key: r.Key, IfVersion: r.IfVersion, RequestId: r.RequestId}}
}

func expireOp(r *pb.ExpireRequest) translated {
	return withTTL(&peerpb.Op{Kind: pb.Kind_KIND_EXPIRE, Tenant: r.Tenant, Key: r.Key, RequestId: r.RequestId}, r.Ttl)
}

func incrementOp(r *pb.IncrementRequest) translated {
	return withTTL(&peerpb.Op{Kind: pb.Kind_KIND_INCREMENT, Tenant: r.Tenant, Key: r.Key, Delta: r.Delta, Min: r.Min, Max: r.Max, RequestId: r.RequestId}, r.Ttl)
}

func addOp(r *pb.AddRequest) translated {
	return withTTL(&peerpb.Op{Kind: pb.Kind_KIND_ADD, Tenant: r.Tenant, Key: r.Key, Delta: r.Delta, RequestId: r.RequestId}, r.Ttl)
}

func callOp(call *pb.Call) translated {
	switch c := call.GetRequest().(type) {
	case *pb.Call_Get:
		return getOp(c.Get)
	case *pb.Call_Put:
		return putOp(c.Put)
	case *pb.Call_Delete:
		return deleteOp(c.Delete)
	case *pb.Call_Expire:
		return expireOp(c.Expire)
	case *pb.Call_Increment:
		return incrementOp(c.Increment)
	case *pb.Call_Add:
		return addOp(c.Add)
	case *pb.Call_Check:
		return translated{op: &peerpb.Op{Kind: pb.Kind_KIND_CHECK, Key: c.Check.Key, IfVersion: &c.Check.IfVersion}}
	}
	return translated{new(peerpb.Op), errors.New("the call has no request")}
}

func txnOp(r *pb.TxnRequest) translated {
	calls, invalid := make([]*peerpb.Op, len(r.Calls)), operation.CheckTxnCalls(len(r.Calls), operation.MaxBatchCalls)
	for i, call := range r.Calls {
		t := callOp(call)
		if calls[i] = t.op; t.invalid != nil && invalid == nil {
			invalid = &operation.CallError{Index: i, Err: t.invalid}
		}
	}
	op := operation.NewTxn(r.Tenant, calls)
	op.RequestId = r.RequestId
	return translated{op, invalid}
}

func getResponse(result *pb.Result) *pb.GetResponse {
	response := &pb.GetResponse{Found: result.GetFound(), Value: result.GetValue(), Version: result.GetVersion(), ExpireTime: timestamp(result.GetExpireTime())}
	if result.GetAge() > 0 {
		response.Age = durationpb.New(time.Duration(result.Age))
	}
	return response
}

func incrementResponse(result *pb.Result) *pb.IncrementResponse {
	return &pb.IncrementResponse{Value: result.GetNumber(), ExpireTime: timestamp(result.GetExpireTime())}
}

// callResult takes the result of a call that succeeded.
func callResult(kind pb.Kind, result *pb.Result) *pb.CallResult {
	switch kind {
	case pb.Kind_KIND_GET:
		return &pb.CallResult{Response: &pb.CallResult_Get{Get: getResponse(result)}}
	case pb.Kind_KIND_PUT:
		return &pb.CallResult{Response: &pb.CallResult_Put{Put: &pb.PutResponse{Version: result.Version}}}
	case pb.Kind_KIND_DELETE:
		return &pb.CallResult{Response: &pb.CallResult_Delete{Delete: &pb.DeleteResponse{Deleted: result.Found}}}
	case pb.Kind_KIND_EXPIRE:
		return &pb.CallResult{Response: &pb.CallResult_Expire{Expire: &pb.ExpireResponse{Found: result.Found}}}
	case pb.Kind_KIND_INCREMENT:
		return &pb.CallResult{Response: &pb.CallResult_Increment{Increment: incrementResponse(result)}}
	case pb.Kind_KIND_ADD:
		return &pb.CallResult{Response: &pb.CallResult_Add{Add: new(pb.AddResponse)}}
	default:
		return &pb.CallResult{Response: &pb.CallResult_Check{Check: new(pb.CheckResponse)}}
	}
}

func timestamp(unixNano int64) *timestamppb.Timestamp {
	if unixNano == 0 {
		return nil
	}
	return timestamppb.New(time.Unix(0, unixNano))
}
