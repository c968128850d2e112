package grpcapi

import (
	"cmp"
	"context"

	"github.com/heatsink-kv/heatsink/internal/data/gateway"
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

// do carries an operation out, unless its request was invalid, and returns its result and any gRPC error.
// A handler may return a response beside that error, since nobody looks at it then.
func (s kvService) do(ctx context.Context, t translated) (*pb.Result, error) {
	if t.invalid != nil {
		return nil, errorOf(s.gateway.Invalid(t.op.Kind, t.invalid))
	}
	client, err := clientOf(ctx, s.gateway.Cluster())
	if err != nil {
		return nil, err
	}
	client.Batched, t.op.Tenant = s.batched, cmp.Or(t.op.Tenant, s.tenant)
	result := s.gateway.Do(ctx, client, t.op)
	return result, errorOf(result)
}

func (s kvService) Get(ctx context.Context, r *pb.GetRequest) (*pb.GetResponse, error) {
	result, err := s.do(ctx, getOp(r))
	return getResponse(result), err
}

func (s kvService) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	result, err := s.do(ctx, putOp(r))
	return &pb.PutResponse{Version: result.GetVersion()}, err
}

func (s kvService) Delete(ctx context.Context, r *pb.DeleteRequest) (*pb.DeleteResponse, error) {
	result, err := s.do(ctx, deleteOp(r))
	return &pb.DeleteResponse{Deleted: result.GetFound()}, err
}

func (s kvService) Expire(ctx context.Context, r *pb.ExpireRequest) (*pb.ExpireResponse, error) {
	result, err := s.do(ctx, expireOp(r))
	return &pb.ExpireResponse{Found: result.GetFound()}, err
}

func (s kvService) Increment(ctx context.Context, r *pb.IncrementRequest) (*pb.IncrementResponse, error) {
	result, err := s.do(ctx, incrementOp(r))
	return incrementResponse(result), err
}

func (s kvService) Add(ctx context.Context, r *pb.AddRequest) (*pb.AddResponse, error) {
	_, err := s.do(ctx, addOp(r))
	return new(pb.AddResponse), err
}

func (s kvService) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	t := txnOp(r)
	result, err := s.do(ctx, t)
	response := &pb.TxnResponse{Results: make([]*pb.CallResult, len(result.GetResults()))}
	for i, one := range result.GetResults() {
		response.Results[i] = callResult(t.op.Calls[i].Kind, one)
	}
	return response, err
}
