package node

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// enter makes the node a member if its disk says that it is one, and otherwise
// sets it on its way. The gRPC server starts afterwards, so that a node that
// restarts never answers as if it had no cluster.
func (n *Node) enter() error {
	var err error
	if n.identity, err = loadIdentity(n.store); err != nil {
		return err
	}
	id := n.identity.get()
	switch {
	case id.GetRemoved():
		return n.removedError()
	case id.GetNode() != 0 && !id.GetContested():
		return n.becomeMember()
	}
	n.services.bindOnly(&pb.Admin_ServiceDesc, "Init", lobbyAdmin{node: n})
	if id.GetNode() == 0 && len(n.config.Join) > 0 {
		n.tasks.Go(n.join)
	} else {
		n.tasks.Go(n.standAlone)
	}
	return nil
}

func (n *Node) removedError() error {
	id := n.identity.get()
	return fmt.Errorf("node %d was removed from cluster %s; to bring it back as a new node, start it with --join and a new --data-dir. "+
		"Keep %s until `kvctl status` shows that the cluster is healthy without it",
		id.GetNode(), id.GetClusterId(), n.config.DataDir)
}

func (n *Node) lobbyReason() string {
	if n.past.returning != nil {
		return "the node's store was damaged; it waits for a majority of its cluster to admit it as a new node"
	}
	if len(n.config.Join) == 0 {
		return "the node is starting"
	}
	return "the node is not part of a cluster yet; if this is a new cluster, run `kvctl init` once"
}

func (n *Node) refuseInLobby(service string) error {
	if service == peerpb.Links_ServiceDesc.ServiceName {
		n.sought.Store(true)
		return errNoCluster
	}
	return status.Error(codes.Unavailable, n.lobbyReason())
}

// dial connects to a node that is known only by its address.
func (n *Node) dial(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient(rpc.Target(address), append(rpc.DialOptions(), n.dialOptions()...)...)
}

// identify asks whoever listens at an address who it is.
func (n *Node) identify(ctx context.Context, address string, opts ...grpc.CallOption) (*peerpb.IdentifyResponse, error) {
	conn, err := n.dial(address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	return peerpb.NewMembershipClient(conn).Identify(ctx, &peerpb.IdentifyRequest{}, opts...)
}

// enroll makes the node a member for good, or stops it. The state is written
// first, since a node that has an id must be able to find its peers. The caller
// holds entering.
func (n *Node) enroll(cluster keyspace.ClusterID, node keyspace.NodeID, state *peerpb.ClusterState, founding bool) {
	control.SaveState(n.store, state)
	n.identity.update(func(id *peerpb.Identity) {
		id.ClusterId, id.Node, id.Founding = string(cluster), uint64(node), founding
	})
	if founding {
		n.config.Logger.Info("founded a cluster", "cluster", cluster, "node", node)
	} else {
		n.config.Logger.Info("joined a cluster", "cluster", cluster, "node", node)
	}
	if err := n.becomeMember(); err != nil {
		n.stop(err)
	}
}

// membership answers nodes that may not be members, at any stage of our own life.
type membership struct {
	peerpb.UnimplementedMembershipServer
	node *Node
}

func (m membership) Identify(context.Context, *peerpb.IdentifyRequest) (*peerpb.IdentifyResponse, error) {
	id, config := m.node.identity.get(), m.node.config
	response := &peerpb.IdentifyResponse{
		Token: id.GetToken(), ClusterId: id.GetClusterId(), Node: id.GetNode(), Address: config.Advertise, Zone: config.Zone, Ready: m.node.Ready(),
		Build: config.build().Proto(), WallTime: config.wall().UnixNano(),
	}
	if member := m.node.member.Load(); member != nil {
		response.LivePeers = member.livePeers()
	}
	return response, nil
}

var errNoCluster = status.Error(codes.Unavailable, "it has no cluster yet")

func (m membership) Join(ctx context.Context, request *peerpb.JoinRequest) (*peerpb.JoinResponse, error) {
	member := m.node.member.Load()
	if member == nil {
		return nil, errNoCluster
	}
	return member.agent.Join(ctx, request)
}
