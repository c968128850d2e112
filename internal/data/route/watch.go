package route

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// AddStripes returns the sum of a salted counter, given its home's record under its whole address.
func (r *Router) AddStripes(ctx context.Context, home *pb.Entry) *pb.Result {
	tenant, _, key := keyspace.Address(home.Key).Decode()
	op := &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: string(tenant), Key: key}
	return r.addStripes(ctx, op, &pb.Result{Value: home.Value, Version: home.Version, Salt: home.Salt})
}

// Closed returns a context that ends when the router is closed.
func (r *Router) Closed() context.Context { return r.life.ctx }

// OpenWatch opens a client's watch at a node, and returns that node even if it fails. The node is chosen at
// random, so that watchers spread over the cluster, from those that are not to be avoided if there are any.
func (r *Router) OpenWatch(ctx context.Context, request *pb.WatchRequest, avoid []keyspace.NodeID) (grpc.ServerStreamingClient[pb.WatchResponse], keyspace.NodeID, error) {
	e := r.network.(*endpoints)
	nodes := slices.DeleteFunc(slices.Clone(e.nodes()), func(node keyspace.NodeID) bool { return slices.Contains(avoid, node) })
	if len(nodes) == 0 {
		nodes = e.nodes()
	}
	if len(nodes) == 0 {
		return nil, 0, errors.New("no node is known")
	}
	node := nodes[rand.IntN(len(nodes))]
	address := e.address(node)
	ctx, conn, err := e.call(ctx, address)
	if err != nil {
		return nil, node, err
	}
	stream, err := pb.NewKVClient(conn).Watch(ctx, request)
	if err != nil {
		return nil, node, err
	}
	return &grpc.GenericClientStream[pb.WatchRequest, pb.WatchResponse]{ClientStream: e.heeding(ctx, address, pb.NewRoutingClient(conn), stream)}, node, nil
}
