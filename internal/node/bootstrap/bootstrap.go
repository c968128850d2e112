// Package bootstrap gets a node into a cluster. A new node founds a cluster alone, founds one
// with others when an operator runs `kvctl init`, or joins one. Two inits never found two
// clusters, and a node that has lost its disk refuses to start a second cluster at an address
// where members still call. The package also finds members again that have changed their addresses.
//
// It stops at the node's stored identity. The node package builds the parts of a member.
package bootstrap

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node/datadir"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Bootstrap is one node's way into a cluster. Its exported fields describe that node. It is safe for concurrent use.
type Bootstrap struct {
	pb.UnimplementedAdminServer // Init is the only Admin call that a node takes before it is a member

	Advertise, Zone string
	Join            []string
	Build           version.Build
	Wall            func() time.Time
	Dir             *datadir.Dir
	Dialer          Dialer
	Logger          *slog.Logger

	// Serving ends when the node stops. Stop stops it with a cause, and Err returns that cause.
	Serving context.Context
	Stop    func(error)
	Err     func() error
	// BecomeMember starts the member that the stored identity names. IsMember is true once it has.
	BecomeMember func() error
	IsMember     func() bool
	// Halted says why the member does not run although the node has an id, or is empty.
	Halted func() string

	entering sync.Mutex // held while the node becomes a member
	// expected is set once a member of some cluster has called this node as one of its peers.
	expected atomic.Bool
}

var _ pb.AdminServer = (*Bootstrap)(nil)

// ErrNoCluster is the answer that other nodes get from a node that is not a member yet.
var ErrNoCluster = status.Error(codes.Unavailable, "it has no cluster yet")

// Run returns once the node is a member or has stopped.
func (b *Bootstrap) Run() {
	if b.Dir.Identity.Get().GetNode() == 0 && len(b.Join) > 0 {
		b.join()
	} else {
		b.standAlone()
	}
}

// Reason tells a user why the node is not a member yet.
func (b *Bootstrap) Reason() string {
	if halted := b.Halted(); halted != "" {
		return halted
	}
	if b.Dir.Returning != nil {
		return "the node's store was damaged; it waits for a majority of its cluster to admit it as a new node"
	}
	if len(b.Join) == 0 {
		return "the node is starting"
	}
	return "the node is not part of a cluster yet; if this is a new cluster, run `kvctl init` once"
}

// Refuse returns the error for a call to a service that only members offer.
func (b *Bootstrap) Refuse(service string) error {
	if service == peerpb.Links_ServiceDesc.ServiceName {
		b.expected.Store(true)
		return ErrNoCluster
	}
	return status.Error(codes.Unavailable, b.Reason())
}

// enroll makes the node a member for good, or stops it. It writes the cluster state before the
// identity, because a node that has an id must be able to find its peers. The caller holds entering.
func (b *Bootstrap) enroll(cluster keyspace.ClusterID, node keyspace.NodeID, state *peerpb.ClusterState, founding bool) {
	agent.SaveState(b.Dir.Store, state)
	b.Dir.Identity.Update(func(id *peerpb.Identity) {
		id.ClusterId, id.Node, id.Founding = string(cluster), uint64(node), founding
	})
	if founding {
		b.Logger.Info("founded a cluster", "cluster", cluster, "node", node)
	} else {
		b.Logger.Info("joined a cluster", "cluster", cluster, "node", node)
	}
	if err := b.BecomeMember(); err != nil {
		b.Stop(err)
	}
}
