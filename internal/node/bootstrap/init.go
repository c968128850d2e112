package bootstrap

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// probeTimeout is how long an init waits for a node, so that it can be run right after the nodes are started.
	probeTimeout  = 3 * time.Second
	settleTimeout = 5 * time.Second
)

// Init serves `kvctl init` on any node, by asking the first --join address to found the cluster.
func (b *Bootstrap) Init(ctx context.Context, _ *pb.InitRequest) (*pb.InitResponse, error) {
	if len(b.Join) == 0 {
		return nil, status.Error(codes.AlreadyExists, "this node was started without --join, so it founds a cluster by itself; there is nothing to do")
	}
	if _, err := b.probe(ctx); err != nil {
		return nil, err
	}
	conn, err := b.Dialer.Dial(b.Join[0])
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
	b.awaitReady(ctx)
	return founded, nil
}

// Found founds a cluster for an init. Only the node at the first --join address may do so, and
// only if none of the others has a cluster, so two inits can never found two clusters.
func (b *Bootstrap) Found(ctx context.Context) (*pb.InitResponse, error) {
	b.entering.Lock()
	defer b.entering.Unlock()
	if cluster := b.Dir.Identity.Get().GetClusterId(); cluster != "" || len(b.Join) == 0 {
		return nil, status.Errorf(codes.AlreadyExists, "%s already has a cluster; there is nothing to do", b.Advertise)
	}
	nodes, err := b.probe(ctx)
	if err != nil {
		return nil, err
	}
	if nodes[0].GetToken() != b.Dir.Identity.Get().GetToken() {
		return nil, status.Errorf(codes.FailedPrecondition, "%s has %s first in its --join; start all nodes with the same list", b.Advertise, b.Join[0])
	}
	b.found(nodes)
	if err := b.Err(); err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}
	return &pb.InitResponse{ClusterId: b.Dir.Identity.Get().GetClusterId(), Founder: b.Advertise}, nil
}

// probe asks the nodes at all --join addresses who they are. It fails unless all answer and none has a cluster.
func (b *Bootstrap) probe(ctx context.Context) ([]*peerpb.IdentifyResponse, error) {
	nodes := make([]*peerpb.IdentifyResponse, len(b.Join))
	group, ctx := errgroup.WithContext(ctx)
	for i, address := range b.Join {
		group.Go(func() (err error) {
			nodes[i], err = b.awaitIdentity(ctx, address)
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
	return nodes, b.checkFounders(nodes)
}

// awaitIdentity asks who listens at an address. Its timeout begins only after the first attempt
// to connect has ended, since the DNS lookup alone may take longer than the timeout.
func (b *Bootstrap) awaitIdentity(ctx context.Context, address string) (*peerpb.IdentifyResponse, error) {
	conn, err := b.Dialer.Dial(address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	wait := rpc.ConnectTimeout
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)-probeTimeout-time.Second) // the caller must still learn who is missing
	}
	stillConnecting(ctx, conn, wait)
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return peerpb.NewMembershipClient(conn).Identify(ctx, new(peerpb.IdentifyRequest), grpc.WaitForReady(true))
}

// checkFounders refuses an init whose nodes could not form a cluster together.
func (b *Bootstrap) checkFounders(nodes []*peerpb.IdentifyResponse) error {
	if former := b.Dir.Returning; former != nil {
		return status.Errorf(codes.FailedPrecondition, "%s is on its way back to cluster %s; for a new cluster, keep its data directory and give it a new --data-dir",
			b.Advertise, former.GetClusterId())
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

// awaitReady waits briefly for the nodes of the new cluster to be ready, so that a script's next
// command works on any of them. The init has succeeded whether or not they are.
func (b *Bootstrap) awaitReady(ctx context.Context) {
	wait := settleTimeout
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for _, address := range b.Join {
		for ctx.Err() == nil {
			if node, _ := b.Dialer.Identify(ctx, address); node.GetReady() || !syncx.Sleep(b.Serving, joinInterval/2) {
				break
			}
		}
	}
}
