package node

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// rollCallTimeout lets an init be run right after the nodes are started.
	rollCallTimeout = 3 * time.Second
	settleTimeout   = 5 * time.Second
)

// lobbyAdmin is the one Admin call that a node takes in the lobby.
type lobbyAdmin struct {
	pb.UnimplementedAdminServer
	node *Node
}

func (a lobbyAdmin) Init(ctx context.Context, _ *pb.InitRequest) (*pb.InitResponse, error) {
	n := a.node
	if len(n.config.Join) == 0 {
		return nil, status.Error(codes.AlreadyExists, "this node was started without --join, so it founds a cluster by itself; there is nothing to do")
	}
	if _, err := n.rollCall(ctx); err != nil {
		return nil, err
	}
	conn, err := n.dial(n.config.Join[0])
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	defer func() { _ = conn.Close() }()
	founded, err := peerpb.NewMembershipClient(conn).Found(ctx, &peerpb.FoundRequest{})
	if status.Code(err) == codes.Unavailable { // the founder may have got the request
		return nil, status.Error(codes.Unknown, status.Convert(err).Message())
	} else if err != nil {
		return nil, err
	}
	n.awaitReady(ctx)
	return founded, nil
}

// Found runs an init. Only the first --join address may, and only when no other
// has a cluster, so that two inits can never found two.
func (m membership) Found(ctx context.Context, _ *peerpb.FoundRequest) (*pb.InitResponse, error) {
	n := m.node
	n.entering.Lock()
	defer n.entering.Unlock()
	if cluster := n.identity.get().GetClusterId(); cluster != "" || len(n.config.Join) == 0 {
		return nil, status.Errorf(codes.AlreadyExists, "%s already has a cluster; there is nothing to do", n.config.Advertise)
	}
	nodes, err := n.rollCall(ctx)
	if err != nil {
		return nil, err
	}
	if nodes[0].GetToken() != n.identity.get().GetToken() {
		return nil, status.Errorf(codes.FailedPrecondition, "%s has %s first in its --join; start all nodes with the same list", n.config.Advertise, n.config.Join[0])
	}
	n.found(nodes)
	if err := n.Err(); err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	return &pb.InitResponse{ClusterId: n.identity.get().GetClusterId(), Founder: n.config.Advertise}, nil
}

// rollCall returns the nodes at the --join addresses, if none has a cluster.
func (n *Node) rollCall(ctx context.Context) ([]*peerpb.IdentifyResponse, error) {
	nodes := make([]*peerpb.IdentifyResponse, len(n.config.Join))
	group, ctx := errgroup.WithContext(ctx)
	for i, address := range n.config.Join {
		group.Go(func() (err error) {
			nodes[i], err = n.awaitIdentity(ctx, address)
			if err != nil {
				return status.Errorf(codes.FailedPrecondition, "%s does not answer (%s); init needs every --join address up, to be sure that none has a cluster",
					address, status.Convert(err).Message())
			}
			if cluster := nodes[i].GetClusterId(); cluster != "" {
				return status.Errorf(codes.AlreadyExists, "%s already belongs to cluster %s; the other nodes join it by themselves", address, cluster)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return nodes, n.checkFounders(nodes)
}

// awaitIdentity asks who listens at an address. The time for that begins once a first attempt to
// connect has ended, since DNS alone may take longer.
func (n *Node) awaitIdentity(ctx context.Context, address string) (*peerpb.IdentifyResponse, error) {
	conn, err := n.dial(address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	wait := rpc.ConnectTimeout
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)-rollCallTimeout-time.Second) // the caller must still learn who is missing
	}
	stillConnecting(ctx, conn, wait)
	ctx, cancel := context.WithTimeout(ctx, rollCallTimeout)
	defer cancel()
	return peerpb.NewMembershipClient(conn).Identify(ctx, new(peerpb.IdentifyRequest), grpc.WaitForReady(true))
}

// checkFounders refuses an init whose nodes could not form a cluster together.
func (n *Node) checkFounders(nodes []*peerpb.IdentifyResponse) error {
	if former := n.past.returning; former != nil {
		return status.Errorf(codes.FailedPrecondition, "%s is on its way back to cluster %s; for a new cluster, keep its data directory and give it a new --data-dir",
			n.config.Advertise, former.GetClusterId())
	}
	for i, node := range nodes {
		for _, other := range nodes[:i] {
			if err := version.Check(node.GetAddress(), version.From(node.GetBuild()), other.GetAddress(), version.From(other.GetBuild())); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitReady gives the new cluster a moment, so that a script's next command
// works on any node. The init has succeeded either way.
func (n *Node) awaitReady(ctx context.Context) {
	wait := settleTimeout
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for _, address := range n.config.Join {
		for ctx.Err() == nil {
			if node, _ := n.identify(ctx, address); node.GetReady() || !n.pause(joinInterval/2) {
				break
			}
		}
	}
}
