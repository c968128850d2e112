package gateway

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
)

// keepers is how the admitter reaches the nodes that keep limits' buckets.
type keepers struct {
	self      keyspace.NodeID
	transport *transport.Transport
}

func (k keepers) Live() []keyspace.NodeID {
	live := []keyspace.NodeID{k.self}
	for _, peer := range k.transport.Peers() {
		if peer.Alive {
			live = append(live, peer.Node)
		}
	}
	return live
}

func (k keepers) Draw(ctx context.Context, keeper keyspace.NodeID, request *peerpb.DrawRequest) (*peerpb.DrawResponse, error) {
	conn, err := k.transport.Conn(keeper)
	if err != nil {
		return nil, err
	}
	return peerpb.NewForwardingClient(conn).Draw(ctx, request)
}

func (s forwardingService) Draw(ctx context.Context, request *peerpb.DrawRequest) (*peerpb.DrawResponse, error) {
	from, err := s.gateway.config.Transport.Caller(ctx)
	if err != nil {
		return nil, err
	}
	return s.gateway.admitter.Draw(from, request), nil
}
