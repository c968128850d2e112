package gateway

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
)

// bucketOwners is how the admitter reaches the nodes that hold the token buckets of limits.
type bucketOwners struct {
	self      keyspace.NodeID
	transport *transport.Transport
}

func (b bucketOwners) Live() []keyspace.NodeID {
	live := []keyspace.NodeID{b.self}
	for _, peer := range b.transport.Peers() {
		if peer.Alive {
			live = append(live, peer.Node)
		}
	}
	return live
}

func (b bucketOwners) Draw(ctx context.Context, owner keyspace.NodeID, request *peerpb.DrawRequest) (*peerpb.DrawResponse, error) {
	conn, err := b.transport.Conn(owner)
	if err != nil {
		return nil, err
	}
	return peerpb.NewForwardingClient(conn).Draw(ctx, request)
}
