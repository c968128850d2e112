package grpcapi

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/data/ingress"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// batchWorkers bounds the calls of one batch that are under way.
	batchWorkers = 128
	// callResultBytes bounds what each call adds to a reply, apart from a value that it read.
	// A reply past the caller's limit would fail as RESOURCE_EXHAUSTED after its writes had applied.
	callResultBytes = 512
)

func (s kvService) Batch(ctx context.Context, r *pb.BatchRequest) (*pb.BatchResponse, error) {
	if r.Tenant != "" {
		if err := operation.CheckTenant(r.Tenant); err != nil {
			return nil, rpc.Invalid("%v", err)
		}
	}
	response := &pb.BatchResponse{Results: make([]*pb.CallResult, len(r.Calls))}
	if batch, allowed := batchOf(ctx, r, proto.Size(r)); allowed {
		if refusal := s.gateway.Admitter().BeginBatch(batch); refusal != nil {
			s.refuseBatch(ctx, r, refusal, response.Results)
			return response, nil
		}
		defer s.gateway.Admitter().EndBatch(batch)
	}
	s.batched, s.tenant = true, r.Tenant
	s.callAll(ctx, r, response)
	return response, nil
}

// callAll makes a batch's calls side by side, and keeps the values that they read within one reply.
func (s kvService) callAll(ctx context.Context, r *pb.BatchRequest, response *pb.BatchResponse) {
	values := newBatchValues(ingress.RepliesOf(ctx), int64(operation.MaxMessageBytes-len(r.Calls)*callResultBytes))
	defer values.close()
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(len(r.Calls), batchWorkers) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(r.Calls)); i = next.Add(1) - 1 {
				result, err := s.call(ctx, r.Calls[i], values)
				if err != nil {
					result = failedCall(err)
				}
				response.Results[i] = result
			}
		})
	}
	workers.Wait()
}

// failedCall shortens the error's message as far as it must to stay within callResultBytes.
func failedCall(err error) *pb.CallResult {
	const framingBytes = 6 // two tags and two lengths
	failure := status.Convert(err).Proto()
	if excess := proto.Size(failure) + framingBytes - callResultBytes; excess > 0 {
		failure.Message = rpc.Shorten(failure.Message, len(failure.Message)-excess)
	}
	return &pb.CallResult{Response: &pb.CallResult_Status{Status: failure}}
}

// batchOf attributes a batch to the tenant of most of its calls, if one has most. It reports
// whether the caller may use that tenant; if not, each call is admitted or denied on its own.
func batchOf(ctx context.Context, r *pb.BatchRequest, sizeBytes int) (admission.Batch, bool) {
	tenant, lead := "", 0 // Boyer and Moore's majority vote
	for _, call := range r.Calls {
		switch _, own := describeCall(r, call); {
		case lead == 0:
			tenant, lead = own, 1
		case own == tenant:
			lead++
		default:
			lead--
		}
	}
	batch := admission.Batch{Tenant: keyspace.Tenant(tenant), Caller: callerOf(ctx), Calls: len(r.Calls), Bytes: sizeBytes}
	return batch, len(r.Calls) > 0 && operation.CheckTenant(tenant) == nil && auth.From(ctx).Allows(tenant, false)
}

// refuseBatch gives every call the same status, which is encoded only once.
func (s kvService) refuseBatch(ctx context.Context, r *pb.BatchRequest, refusal *pb.Result, results []*pb.CallResult) {
	refused := failedCall(errorOf(refusal))
	if encoded, err := proto.Marshal(refused); err == nil {
		refused = new(pb.CallResult)
		refused.ProtoReflect().SetUnknown(encoded)
	}
	client := gateway.Client{Grant: auth.From(ctx)}
	for i, call := range r.Calls {
		kind, tenant := describeCall(r, call)
		results[i] = refused
		s.gateway.Refused(client, kind, tenant, refusal)
	}
}

func describeCall(r *pb.BatchRequest, call *pb.Call) (kind pb.Kind, tenant string) {
	switch c := call.Request.(type) {
	case *pb.Call_Get:
		kind, tenant = pb.Kind_KIND_GET, c.Get.Tenant
	case *pb.Call_Put:
		kind, tenant = pb.Kind_KIND_PUT, c.Put.Tenant
	case *pb.Call_Delete:
		kind, tenant = pb.Kind_KIND_DELETE, c.Delete.Tenant
	case *pb.Call_Expire:
		kind, tenant = pb.Kind_KIND_EXPIRE, c.Expire.Tenant
	case *pb.Call_Increment:
		kind, tenant = pb.Kind_KIND_INCREMENT, c.Increment.Tenant
	case *pb.Call_Add:
		kind, tenant = pb.Kind_KIND_ADD, c.Add.Tenant
	}
	return kind, cmp.Or(tenant, r.Tenant, string(keyspace.DefaultTenant))
}

func (s kvService) call(ctx context.Context, call *pb.Call, values *batchValues) (*pb.CallResult, error) {
	switch c := call.Request.(type) {
	case *pb.Call_Get:
		response, err := values.read(func() (*pb.GetResponse, error) { return s.Get(ctx, c.Get) })
		return &pb.CallResult{Response: &pb.CallResult_Get{Get: response}}, err
	case *pb.Call_Check:
		return nil, rpc.Invalid("a check is only for a transaction; a batch is not atomic")
	}
	t := callOp(call)
	result, err := s.do(ctx, t)
	if err != nil {
		return nil, err
	}
	return callResult(t.op.Kind, result), nil
}
