package grpcapi

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// routingService is the batched stream and the map, for clients.
type routingService struct {
	pb.UnimplementedRoutingServer
	gateway *gateway.Gateway
}

func (s routingService) Map(ctx context.Context, request *pb.MapRequest) (*pb.MapResponse, error) {
	if _, err := currentClientOf(ctx, s.gateway); err != nil {
		return nil, err
	}
	response := s.gateway.Map(keyspace.UserRange)
	response.Routes = auth.From(ctx).Visible(response.Routes)
	return route.Page(response, request), nil
}

func (s routingService) Stream(stream pb.Routing_StreamServer) error {
	client, err := currentClientOf(stream.Context(), s.gateway)
	if err != nil {
		return err
	}
	session := newSession(s.gateway, stream)
	return session.serve(s.gateway.ClientStream(client, session.answer))
}

// forwardingService is the same for other nodes.
type forwardingService struct {
	peerpb.UnimplementedForwardingServer
	gateway *gateway.Gateway
	peers   *transport.Transport
}

func (s forwardingService) Map(ctx context.Context, request *pb.MapRequest) (*pb.MapResponse, error) {
	if _, err := s.peers.Caller(ctx); err != nil {
		return nil, err
	}
	return route.Page(s.gateway.Map(keyspace.Range{Start: keyspace.SystemRange.Start, End: keyspace.UserRange.End}), request), nil
}

func (s forwardingService) Stream(stream peerpb.Forwarding_StreamServer) error {
	if _, err := s.peers.Caller(stream.Context()); err != nil {
		return err
	}
	session := newSession(s.gateway, stream)
	session.fromPeer = true
	return session.serve(s.gateway.PeerStream(session.answer))
}

func (s forwardingService) Draw(ctx context.Context, request *peerpb.DrawRequest) (*peerpb.DrawResponse, error) {
	from, err := s.peers.Caller(ctx)
	if err != nil {
		return nil, err
	}
	return s.gateway.Admitter().Draw(from, request), nil
}
