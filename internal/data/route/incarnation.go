package route

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// fetchMap asks the node at an address for its map, which must not be from an earlier incarnation
// of the cluster than the client has seen.
func (e *endpoints) fetchMap(ctx context.Context, address string, routing pb.RoutingClient) (*pb.MapResponse, error) {
	var header metadata.MD
	response, err := wholeMap(ctx, func(ctx context.Context, request *pb.MapRequest, _ ...grpc.CallOption) (*pb.MapResponse, error) {
		return routing.Map(ctx, request, grpc.Header(&header))
	})
	if err != nil {
		return nil, err
	}
	return response, e.meet(address, rpc.ParseIncarnation(header.Get(rpc.IncarnationHeader)))
}

// meet takes note of a node's incarnation. If that is a new one, the client forgets all other nodes and
// ends its streams to them, since the recovery may have given them up. Such a node refuses new streams.
func (e *endpoints) meet(address string, incarnation keyspace.Incarnation) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if seen := keyspace.Incarnation(e.incarnation.Load()); incarnation <= seen {
		return rpc.CheckIncarnation(incarnation, seen)
	}
	e.incarnation.Store(uint64(incarnation))
	clear(e.addresses)
	clear(e.given)
	for other, conn := range e.conns {
		if other != address {
			_ = conn.Close() // it fails only if it was closed before
			delete(e.conns, other)
		}
	}
	return nil
}

// heeding returns a stream that meets a node's new incarnation before it passes on the first reply. A client
// may go on from hints alone after a recovery, and would otherwise still take the word of the lost nodes.
func (e *endpoints) heeding(ctx context.Context, address string, routing pb.RoutingClient, stream grpc.ClientStream) grpc.ClientStream {
	return &heedingStream{ClientStream: stream, heed: func(header metadata.MD) error {
		if rpc.ParseIncarnation(header.Get(rpc.IncarnationHeader)) <= keyspace.Incarnation(e.incarnation.Load()) {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, lateMapTimeout)
		defer cancel()
		response, err := e.fetchMap(ctx, address, routing)
		if err == nil {
			e.learn(address, response)
		}
		return err
	}}
}

type heedingStream struct {
	grpc.ClientStream
	heed func(metadata.MD) error // nil after the first reply
}

func (s *heedingStream) RecvMsg(message any) error {
	if err := s.ClientStream.RecvMsg(message); err != nil || s.heed == nil {
		return err
	}
	header, err := s.Header()
	if err == nil {
		err, s.heed = s.heed(header), nil
	}
	return err
}
