package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/internal/wire"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	joinInterval = 100 * time.Millisecond
	joinTimeout  = 5 * time.Second
	// A node that cannot join says so after the first of these, and then at the other interval.
	firstComplaint, laterComplaints = 2 * time.Second, 30 * time.Second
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
	return fmt.Errorf("node %d was removed from cluster %s; to bring it back as a new node, delete %s and start it with --join",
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
	return grpc.NewClient(wire.Target(address), append(wire.DialOptions(), n.dialOptions()...)...)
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

// join asks each --join address in turn, until the node is a member one way or
// another.
func (n *Node) join() {
	var doors []peerpb.MembershipClient
	for _, address := range n.config.Join {
		conn, err := n.dial(address)
		if err != nil {
			n.stop(fmt.Errorf("--join %s: %w", address, err))
			return
		}
		defer func() { _ = conn.Close() }()
		doors = append(doors, peerpb.NewMembershipClient(conn))
	}
	complainAt := time.Now().Add(firstComplaint)
	for n.ID() == 0 {
		var refusals []string
		for i, door := range doors {
			if err := n.knock(door); err != nil {
				refusals = append(refusals, n.config.Join[i]+": "+status.Convert(err).Message())
				continue
			}
			return
		}
		if n.ID() == 0 && time.Now().After(complainAt) {
			n.config.Logger.Warn("waiting to join a cluster, or for `kvctl init`", "answers", strings.Join(refusals, "; "))
			complainAt = time.Now().Add(laterComplaints)
		}
		if !n.pause(joinInterval) {
			return
		}
	}
}

// knock returns an error if it is worth trying again.
func (n *Node) knock(door peerpb.MembershipClient) error {
	ctx, cancel := context.WithTimeout(n.serving, joinTimeout)
	defer cancel()
	admitted, err := door.Join(ctx, n.joinRequest())
	if err != nil {
		return n.joinRefused(err)
	}
	n.entering.Lock()
	defer n.entering.Unlock()
	if n.ID() == 0 {
		n.enroll(admitted.GetClusterId(), admitted.GetNode(), admitted.GetState(), false)
	}
	return nil
}

// enroll makes the node a member for good, or stops it. The state is written
// first, since a node that has an id must be able to find its peers. The caller
// holds entering.
func (n *Node) enroll(cluster string, node uint64, state *peerpb.ClusterState, founding bool) {
	control.SaveState(n.store, state)
	n.identity.update(func(id *peerpb.Identity) { id.ClusterId, id.Node, id.Founding = cluster, node, founding })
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
	return &peerpb.IdentifyResponse{
		Token: id.GetToken(), ClusterId: id.GetClusterId(), Node: id.GetNode(), Address: config.Advertise, Zone: config.Zone, Ready: m.node.Ready(),
		Build: version.This.Proto(),
	}, nil
}

var errNoCluster = status.Error(codes.Unavailable, "it has no cluster yet")

func (m membership) Join(ctx context.Context, request *peerpb.JoinRequest) (*peerpb.JoinResponse, error) {
	member := m.node.member.Load()
	if member == nil {
		return nil, errNoCluster
	}
	return member.agent.Join(ctx, request)
}
