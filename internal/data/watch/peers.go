package watch

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/partition"
)

// countTimeout is how long another node has to describe its watchers.
const countTimeout = time.Second

// Cluster is the Replicas of a real node: its own, and those of its peers.
type Cluster struct {
	Node      keyspace.NodeID
	Host      *partition.Host
	Transport *transport.Transport
}

// Changes implements Replicas.
func (c Cluster) Changes(ctx context.Context, node keyspace.NodeID, request *peerpb.ChangesRequest) *peerpb.ChangesResponse {
	if node == c.Node {
		return c.Host.Changes(ctx, request)
	}
	peer := c.peer(node)
	if peer == nil {
		return nil
	}
	response, _ := peer.Changes(ctx, request) // the caller tries another replica, whatever went wrong
	return response
}

func (c Cluster) peer(node keyspace.NodeID) peerpb.WatchingClient {
	conn, err := c.Transport.Conn(node)
	if err != nil || !c.Transport.Alive(node) {
		return nil
	}
	return peerpb.NewWatchingClient(conn)
}

// WatchersOf adds up the watchers of a key on this node, whose hub is given, and on the peers that answer.
func (c Cluster) WatchersOf(ctx context.Context, hub *Hub, a keyspace.Address) Watchers {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	peers := c.Transport.Peers()
	responses := make([]*peerpb.WatchersResponse, len(peers))
	var calls sync.WaitGroup
	for i, status := range peers {
		if peer := c.peer(status.Node); peer != nil {
			calls.Go(func() { responses[i], _ = peer.Watchers(ctx, &peerpb.WatchersRequest{Address: []byte(a)}) })
		}
	}
	calls.Wait()
	all := hub.WatchersOf(a)
	for _, r := range responses {
		all = Watchers{Count: all.Count + int(r.GetWatchers()), Lag: max(all.Lag, time.Duration(r.GetLag())), Resets: all.Resets + r.GetResets()}
	}
	return all
}

// Register adds the Watching service to a server.
func (c Cluster) Register(server grpc.ServiceRegistrar, hub *Hub) {
	peerpb.RegisterWatchingServer(server, service{cluster: c, hub: hub})
}

type service struct {
	peerpb.UnimplementedWatchingServer
	cluster Cluster
	hub     *Hub
}

func (s service) Changes(ctx context.Context, request *peerpb.ChangesRequest) (*peerpb.ChangesResponse, error) {
	if _, err := s.cluster.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	return s.cluster.Host.Changes(ctx, request), nil
}

func (s service) Watchers(ctx context.Context, request *peerpb.WatchersRequest) (*peerpb.WatchersResponse, error) {
	if _, err := s.cluster.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	found := s.hub.WatchersOf(keyspace.Address(request.Address))
	return &peerpb.WatchersResponse{Watchers: uint64(found.Count), Lag: int64(found.Lag), Resets: found.Resets}, nil
}
