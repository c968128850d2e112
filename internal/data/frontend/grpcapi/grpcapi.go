// Package grpcapi is the gRPC front end of a node: the KV and Routing services for clients, and
// the Forwarding service for other nodes. It only translates between their messages and the
// gateway's operations and results. The gateway checks, admits, counts and dispatches them.
package grpcapi

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxNameBytes cuts short the name that a client gives itself or its cluster.
const maxNameBytes = 64

// Register adds the services to a server, which must be an ingress.Server or lead to one.
func Register(server grpc.ServiceRegistrar, g *gateway.Gateway, peers *transport.Transport) {
	pb.RegisterKVServer(server, kvService{gateway: g})
	pb.RegisterRoutingServer(server, routingService{gateway: g})
	peerpb.RegisterForwardingServer(server, forwardingService{gateway: g, peers: peers})
}

// clientOf returns who has made a call. It refuses a client that has pinned another cluster.
func clientOf(ctx context.Context, cluster keyspace.ClusterID) (gateway.Client, error) {
	for _, pinned := range metadata.ValueFromIncomingContext(ctx, rpc.ClusterHeader) {
		if keyspace.ClusterID(pinned) != cluster {
			return gateway.Client{}, otherCluster(fmt.Sprintf("this node is of cluster %s, not %q", cluster, rpc.Shorten(pinned, maxNameBytes)))
		}
	}
	return gateway.Client{Name: callerOf(ctx), Grant: auth.From(ctx)}, nil
}

// currentClientOf is clientOf for the calls that a Go client makes. It names the node's incarnation in
// the reply, and refuses a client that has seen a later one. That does not stop the node, which takes no
// client's word for it.
func currentClientOf(ctx context.Context, g *gateway.Gateway) (gateway.Client, error) {
	client, err := clientOf(ctx, g.Cluster())
	if err = cmp.Or(err, rpc.CheckIncarnation(g.Incarnation(), rpc.CallerIncarnation(ctx))); err == nil && g.Incarnation() > 0 {
		err = grpc.SetHeader(ctx, metadata.Pairs(rpc.IncarnationHeader, rpc.FormatIncarnation(g.Incarnation())))
	}
	return client, err
}

// callerOf names a client: by its token, or else as it names itself, or else by its host.
func callerOf(ctx context.Context) string {
	if name := auth.From(ctx).Name(); name != "" {
		return name
	}
	if names := metadata.ValueFromIncomingContext(ctx, rpc.ClientHeader); len(names) > 0 && names[0] != "" {
		return strings.ToValidUTF8(names[0][:min(len(names[0]), maxNameBytes)], "?")
	}
	if p, ok := peer.FromContext(ctx); ok {
		if tcp, ok := p.Addr.(*net.TCPAddr); ok {
			return tcp.IP.String()
		}
	}
	return "unknown"
}
