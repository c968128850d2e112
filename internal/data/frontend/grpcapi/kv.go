package grpcapi

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// kvService serves plain gRPC calls. This node numbers and retries them, as the Go
// client does its own.
type kvService struct {
	pb.UnimplementedKVServer
	gateway *gateway.Gateway
	// batched is set while the calls of a batch are served, and tenant is then their default.
	batched bool
	tenant  string
}

// do gives an operation its ttl, carries it out, and returns its result and any gRPC error. A handler
// may return a response beside that error, since nobody looks at it then.
func (s kvService) do(ctx context.Context, op *peerpb.Op, ttl *durationpb.Duration) (*pb.Result, error) {
	if ttl != nil {
		if err := checkTTL(ttl); err != nil {
			return nil, errorOf(s.gateway.Invalid(op.Kind, err))
		}
		op.Ttl = int64(ttl.AsDuration())
	}
	client, err := clientOf(ctx, s.gateway.Cluster())
	if err != nil {
		return nil, err
	}
	client.Batched, op.Tenant = s.batched, cmp.Or(op.Tenant, s.tenant)
	result := s.gateway.Do(ctx, client, op)
	return result, errorOf(result)
}

func checkTTL(ttl *durationpb.Duration) error {
	if ttl.CheckValid() != nil {
		return errors.New("ttl is not a valid duration")
	}
	return operation.CheckTTL(ttl.AsDuration())
}

func (s kvService) Get(ctx context.Context, r *pb.GetRequest) (*pb.GetResponse, error) {
	op := &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: r.Tenant, Key: r.Key}
	if r.MaxStaleness != nil {
		if err := r.MaxStaleness.CheckValid(); err != nil {
			return nil, rpc.Invalid("max_staleness is not a valid duration")
		}
		op.MaxStaleness = new(int64(r.MaxStaleness.AsDuration()))
	}
	result, err := s.do(ctx, op, nil)
	if err != nil {
		return nil, err
	}
	response := &pb.GetResponse{Found: result.Found, Value: result.Value, Version: result.Version, ExpireTime: timestamp(result.ExpireTime)}
	if result.Age > 0 {
		response.Age = durationpb.New(time.Duration(result.Age))
	}
	return response, nil
}

func (s kvService) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	result, err := s.do(ctx, &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: r.Tenant, Key: r.Key, Value: r.Value, IfVersion: r.IfVersion, RequestId: r.RequestId, Bulk: r.Bulk}, r.Ttl)
	return &pb.PutResponse{Version: result.GetVersion()}, err
}

func (s kvService) Delete(ctx context.Context, r *pb.DeleteRequest) (*pb.DeleteResponse, error) {
	result, err := s.do(ctx, &peerpb.Op{Kind: pb.Kind_KIND_DELETE, Tenant: r.Tenant, Key: r.Key, IfVersion: r.IfVersion, RequestId: r.RequestId}, nil)
	return &pb.DeleteResponse{Deleted: result.GetFound()}, err
}

func (s kvService) Expire(ctx context.Context, r *pb.ExpireRequest) (*pb.ExpireResponse, error) {
	result, err := s.do(ctx, &peerpb.Op{Kind: pb.Kind_KIND_EXPIRE, Tenant: r.Tenant, Key: r.Key, RequestId: r.RequestId}, r.Ttl)
	return &pb.ExpireResponse{Found: result.GetFound()}, err
}

func (s kvService) Increment(ctx context.Context, r *pb.IncrementRequest) (*pb.IncrementResponse, error) {
	result, err := s.do(ctx, &peerpb.Op{Kind: pb.Kind_KIND_INCREMENT, Tenant: r.Tenant, Key: r.Key, Delta: r.Delta, Min: r.Min, Max: r.Max, RequestId: r.RequestId}, r.Ttl)
	return &pb.IncrementResponse{Value: result.GetNumber(), ExpireTime: timestamp(result.GetExpireTime())}, err
}

func (s kvService) Add(ctx context.Context, r *pb.AddRequest) (*pb.AddResponse, error) {
	_, err := s.do(ctx, &peerpb.Op{Kind: pb.Kind_KIND_ADD, Tenant: r.Tenant, Key: r.Key, Delta: r.Delta, RequestId: r.RequestId}, r.Ttl)
	return new(pb.AddResponse), err
}

func timestamp(unixNano int64) *timestamppb.Timestamp {
	if unixNano == 0 {
		return nil
	}
	return timestamppb.New(time.Unix(0, unixNano))
}
