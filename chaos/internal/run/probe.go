package run

import (
	"context"
	"fmt"
	"math"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// probe reads and writes the partition that begins at a bound. Its write has a
// condition that fails, so it passes through the log and changes nothing.
func probe(ctx context.Context, conn *grpc.ClientConn, start *pb.Bound) error {
	tenant, key := start.GetTenant(), slices.Concat(start.GetKey(), []byte{0})
	if tenant == "" {
		tenant = "-" // the lowest name
	}
	if start.GetLane() != 0 {
		return probeLane(ctx, conn, &pb.Op{Kind: pb.Kind_KIND_GET, Tenant: tenant, Lane: start.GetLane(), Key: key})
	}
	kv := pb.NewKVClient(conn)
	if _, err := kv.Get(ctx, &pb.GetRequest{Tenant: tenant, Key: key}); err != nil {
		return err
	}
	_, err := kv.Delete(ctx, &pb.DeleteRequest{Tenant: tenant, Key: key, IfVersion: new(uint64(math.MaxUint64))})
	return unless(err, codes.FailedPrecondition)
}

// probeLane only reads, and on the stream: no call of KV can name a lane.
func probeLane(ctx context.Context, conn *grpc.ClientConn, get *pb.Op) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if keyspace.Lane(get.Lane).IsStripe() {
		get.Generation = 1
	}
	stream, err := pb.NewRoutingClient(conn).Stream(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&pb.StreamRequest{Ops: []*pb.Op{get}}) // Recv has the error
	var reply *pb.StreamResponse
	for len(reply.GetResults()) == 0 {
		if reply, err = stream.Recv(); err != nil {
			return err
		}
	}
	if result := reply.Results[0]; result.Code != pb.Code_CODE_OK && result.Code != pb.Code_CODE_STRIPE_CLOSED {
		return fmt.Errorf("lane %d: %s: %s", get.Lane, result.Code, result.Message)
	}
	return nil
}
