package gateway

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxCallerBytes cuts short the name that a client gives itself or its cluster.
const maxCallerBytes = 64

func hintLimit() *rate.Limiter { return rate.NewLimiter(50, 50) }

// routingService is the batched stream and the map, for clients.
type routingService struct {
	pb.UnimplementedRoutingServer
	gateway *Gateway
}

func (s routingService) Map(ctx context.Context, request *pb.MapRequest) (*pb.MapResponse, error) {
	if err := s.gateway.checkCluster(ctx); err != nil {
		return nil, err
	}
	response := s.gateway.describe(keyspace.UserRange)
	response.Routes = auth.From(ctx).Visible(response.Routes)
	route.CutPage(response, request)
	return response, nil
}

func (s routingService) Stream(stream opStream) error {
	if err := s.gateway.checkCluster(stream.Context()); err != nil {
		return err
	}
	return s.gateway.serve(stream, origin{caller: callerOf(stream.Context()), grant: auth.From(stream.Context()), hints: hintLimit()})
}

// forwardingService is the same for other nodes.
type forwardingService struct {
	peerpb.UnimplementedForwardingServer
	gateway *Gateway
}

func (s forwardingService) Map(ctx context.Context, request *pb.MapRequest) (*pb.MapResponse, error) {
	if _, err := s.gateway.config.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	response := s.gateway.describe(keyspace.Range{Start: keyspace.SystemRange.Start, End: keyspace.UserRange.End})
	route.CutPage(response, request)
	return response, nil
}

func (s forwardingService) Stream(stream opStream) error {
	if _, err := s.gateway.config.Transport.Caller(stream.Context()); err != nil {
		return err
	}
	return s.gateway.serve(stream, origin{forwarded: true, hints: hintLimit()})
}

// checkCluster refuses a client that has pinned another cluster.
func (g *Gateway) checkCluster(ctx context.Context) error {
	for _, pinned := range metadata.ValueFromIncomingContext(ctx, rpc.ClusterHeader) {
		if keyspace.ClusterID(pinned) != g.config.Cluster {
			return otherCluster(fmt.Sprintf("this node is of cluster %s, not %q", g.config.Cluster, rpc.Shorten(pinned, maxCallerBytes)))
		}
	}
	return nil
}

func (g *Gateway) describe(within keyspace.Range) *pb.MapResponse {
	c := g.config
	response := &pb.MapResponse{ClusterId: string(c.Cluster), Node: uint64(c.Node), Time: c.Clock.Now().UnixNano()}
	addresses := c.Transport.Addresses()
	for _, node := range slices.Sorted(maps.Keys(addresses)) {
		response.Nodes = append(response.Nodes, &pb.NodeAddress{Id: uint64(node), Address: addresses[node]})
	}
	c.Router.Learn(c.Host.Routes()...)
	for _, known := range c.Router.Directory() {
		if known.Range.Overlaps(within) {
			response.Routes = append(response.Routes, known.Proto())
		}
	}
	return response
}

// callerOf names a client: by its token, or else as it names itself, or else by its host.
func callerOf(ctx context.Context) string {
	if name := auth.From(ctx).Name(); name != "" {
		return name
	}
	if names := metadata.ValueFromIncomingContext(ctx, rpc.ClientHeader); len(names) > 0 && names[0] != "" {
		return strings.ToValidUTF8(names[0][:min(len(names[0]), maxCallerBytes)], "?")
	}
	if p, ok := peer.FromContext(ctx); ok {
		if tcp, ok := p.Addr.(*net.TCPAddr); ok {
			return tcp.IP.String()
		}
	}
	return "unknown"
}
