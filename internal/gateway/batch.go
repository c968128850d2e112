package gateway

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/auth"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/metrics"
	"github.com/heatsink-kv/heatsink/internal/wire"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// batchWorkers bounds the calls of one batch that are under way.
	batchWorkers = 128
	// The values in a reply leave this much for each call's result or status.
	callResultBytes = 512
)

func (s kvService) Batch(ctx context.Context, r *pb.BatchRequest) (*pb.BatchResponse, error) {
	if len(r.Calls) > wire.MaxBatchCalls {
		return nil, invalidf("calls has %d entries; the limit is %d", len(r.Calls), wire.MaxBatchCalls)
	}
	if err := checkSize(proto.Size(r)); err != nil {
		return nil, invalidf("%v", err)
	}
	if r.Tenant != "" {
		if err := wire.CheckTenant(r.Tenant); err != nil {
			return nil, invalidf("%v", err)
		}
	}
	response := &pb.BatchResponse{Results: make([]*pb.CallResult, len(r.Calls))}
	if refusal := s.gateway.turnAway(ctx, r); refusal != nil {
		refused := failedCall(errorOf(refusal))
		for i := range response.Results {
			response.Results[i] = refused
		}
		return response, nil
	}
	s.batched = true
	var next, room atomic.Int64
	room.Store(int64(wire.MaxMessageBytes - len(r.Calls)*callResultBytes))
	var workers sync.WaitGroup
	for range min(len(r.Calls), batchWorkers) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(r.Calls)); i = next.Add(1) - 1 {
				result, err := s.call(ctx, r.Tenant, r.Calls[i])
				if bytes := int64(len(result.GetGet().GetValue())); bytes > 0 && room.Add(-bytes) < 0 {
					room.Add(bytes)
					err = invalidf("this value would take the reply past the limit of %d bytes (3 MiB); read it in another call", wire.MaxMessageBytes)
				}
				if err != nil {
					result = failedCall(err)
				}
				response.Results[i] = result
			}
		})
	}
	workers.Wait()
	return response, nil
}

func failedCall(err error) *pb.CallResult {
	return &pb.CallResult{Response: &pb.CallResult_Status{Status: status.Convert(err).Proto()}}
}

// turnAway returns a refusal for all calls of a batch, if they are of one tenant and their
// caller is overloading the node with it.
func (g *Gateway) turnAway(ctx context.Context, r *pb.BatchRequest) *pb.Result {
	var tenant string
	for i, call := range r.Calls {
		_, own := describeCall(call)
		if own = cmp.Or(own, r.Tenant, string(keyspace.DefaultTenant)); i > 0 && own != tenant {
			return nil
		}
		tenant = own
	}
	if len(r.Calls) == 0 || !auth.From(ctx).Allows(tenant, false) {
		return nil
	}
	refusal := g.admitter.TurnAway(tenant, callerOf(ctx), len(r.Calls))
	if refusal != nil {
		g.meterRefusal(tenant, len(r.Calls), refusal)
		for _, call := range r.Calls {
			kind, _ := describeCall(call)
			g.requests.End(metrics.Begin(kind), refusal.Code)
		}
	}
	return refusal
}

func describeCall(call *pb.Call) (kind pb.Kind, tenant string) {
	switch c := call.Request.(type) {
	case *pb.Call_Get:
		return pb.Kind_KIND_GET, c.Get.Tenant
	case *pb.Call_Put:
		return pb.Kind_KIND_PUT, c.Put.Tenant
	case *pb.Call_Delete:
		return pb.Kind_KIND_DELETE, c.Delete.Tenant
	case *pb.Call_Expire:
		return pb.Kind_KIND_EXPIRE, c.Expire.Tenant
	case *pb.Call_Increment:
		return pb.Kind_KIND_INCREMENT, c.Increment.Tenant
	case *pb.Call_Add:
		return pb.Kind_KIND_ADD, c.Add.Tenant
	}
	return pb.Kind_KIND_UNSPECIFIED, ""
}

func (s kvService) call(ctx context.Context, tenant string, call *pb.Call) (*pb.CallResult, error) {
	switch c := call.Request.(type) {
	case *pb.Call_Get:
		c.Get.Tenant = cmp.Or(c.Get.Tenant, tenant)
		response, err := s.Get(ctx, c.Get)
		return &pb.CallResult{Response: &pb.CallResult_Get{Get: response}}, err
	case *pb.Call_Put:
		c.Put.Tenant = cmp.Or(c.Put.Tenant, tenant)
		response, err := s.Put(ctx, c.Put)
		return &pb.CallResult{Response: &pb.CallResult_Put{Put: response}}, err
	case *pb.Call_Delete:
		c.Delete.Tenant = cmp.Or(c.Delete.Tenant, tenant)
		response, err := s.Delete(ctx, c.Delete)
		return &pb.CallResult{Response: &pb.CallResult_Delete{Delete: response}}, err
	case *pb.Call_Expire:
		c.Expire.Tenant = cmp.Or(c.Expire.Tenant, tenant)
		response, err := s.Expire(ctx, c.Expire)
		return &pb.CallResult{Response: &pb.CallResult_Expire{Expire: response}}, err
	case *pb.Call_Increment:
		c.Increment.Tenant = cmp.Or(c.Increment.Tenant, tenant)
		response, err := s.Increment(ctx, c.Increment)
		return &pb.CallResult{Response: &pb.CallResult_Increment{Increment: response}}, err
	case *pb.Call_Add:
		c.Add.Tenant = cmp.Or(c.Add.Tenant, tenant)
		response, err := s.Add(ctx, c.Add)
		return &pb.CallResult{Response: &pb.CallResult_Add{Add: response}}, err
	}
	return nil, invalidf("the call has no request")
}
