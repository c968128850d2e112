package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// listenFirst is longer than members wait between attempts to reach a peer.
	listenFirst = 900 * time.Millisecond
	// rollCallTimeout lets an init be run right after the nodes are started.
	rollCallTimeout = 3 * time.Second
	settleTimeout   = 5 * time.Second
)

// standAlone starts a cluster of one. It listens first: if members of a cluster
// are calling this address, the node is one of theirs that lost its disk, and any
// write that it took would be lost.
func (n *Node) standAlone() {
	if !n.pause(listenFirst) {
		return
	}
	if n.sought.Load() {
		n.stop(n.displacedError())
		return
	}
	n.entering.Lock()
	defer n.entering.Unlock()
	if n.identity.get().GetNode() == 0 {
		n.found(nil)
		return
	}
	n.identity.update(func(id *peerpb.Identity) { id.Contested = false })
	if err := n.becomeMember(); err != nil {
		n.stop(err)
	}
}

func (n *Node) displacedError() error {
	remedy := "start it with --join and the address of one of them"
	if n.identity.get().GetNode() != 0 {
		remedy = fmt.Sprintf("delete %s, which holds only a cluster of one that it founded since, and %s", n.config.DataDir, remedy)
	}
	return fmt.Errorf("members of an existing cluster expect one of their own at %s, so this node has probably lost its disk and will not run a second cluster; %s",
		n.config.Advertise, remedy)
}

// mistaken is told that a member of another cluster has called this node as one
// of its own.
func (n *Node) mistaken(keyspace.ClusterID, keyspace.NodeID) {
	m := n.member.Load()
	if m == nil || m.agent.State().GetLastNode() > 1 || n.serving.Err() != nil {
		return
	}
	n.identity.update(func(id *peerpb.Identity) { id.Contested = true })
	n.stop(n.displacedError())
}

// found makes this node the first of a new cluster, and keeps ids for the others
// in their order. The caller holds entering.
func (n *Node) found(others []*peerpb.IdentifyResponse) {
	self := &peerpb.IdentifyResponse{Token: n.identity.get().GetToken(), Address: n.config.Advertise, Zone: n.config.Zone}
	state := new(peerpb.ClusterState)
	for _, node := range append([]*peerpb.IdentifyResponse{self}, others...) {
		if !slices.ContainsFunc(state.Members, func(m *peerpb.Member) bool { return m.GetToken() == node.GetToken() }) {
			state.LastNode++
			state.Members = append(state.Members, &peerpb.Member{Id: state.LastNode, Token: node.GetToken(), Address: node.GetAddress(), Zone: node.GetZone()})
		}
	}
	n.enroll(uuid.NewString(), 1, state, true)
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
	ctx, cancel := context.WithTimeout(ctx, rollCallTimeout)
	defer cancel()
	nodes := make([]*peerpb.IdentifyResponse, len(n.config.Join))
	group, ctx := errgroup.WithContext(ctx)
	for i, address := range n.config.Join {
		group.Go(func() (err error) {
			nodes[i], err = n.identify(ctx, address, grpc.WaitForReady(true))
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
