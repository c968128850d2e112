package node

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/node/bootstrap"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// membership is the gRPC service for callers that need not be members. It answers whether or not
// this node is a member itself.
type membership struct {
	peerpb.UnimplementedMembershipServer
	node *Node
}

func (m membership) Identify(context.Context, *peerpb.IdentifyRequest) (*peerpb.IdentifyResponse, error) {
	id, config := m.node.dir.Identity.Get(), m.node.config
	response := &peerpb.IdentifyResponse{
		Token: id.GetToken(), ClusterId: id.GetClusterId(), Node: id.GetNode(), Address: config.Advertise, Zone: config.Zone, Ready: m.node.Ready(),
		Build: config.build().Proto(), WallTime: config.wall().UnixNano(),
	}
	if member := m.node.member.Load(); member != nil {
		response.LivePeers = bootstrap.LivePeers(member.transport)
	}
	return response, nil
}

func (m membership) Found(ctx context.Context, _ *peerpb.FoundRequest) (*pb.InitResponse, error) {
	return m.node.bootstrap.Found(ctx)
}

func (m membership) Join(ctx context.Context, request *peerpb.JoinRequest) (*peerpb.JoinResponse, error) {
	member := m.node.member.Load()
	if member == nil {
		return nil, bootstrap.ErrNoCluster
	}
	return member.agent.Join(ctx, request)
}
