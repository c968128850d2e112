package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/version"
)

const (
	joinInterval = 100 * time.Millisecond
	// A node that is asked calls back, which may take as long as any new connection.
	joinTimeout = rpc.ConnectTimeout + 5*time.Second
	// connectWait is how long an address that is still being connected to holds up the next.
	connectWait = 2 * time.Second
	// A node that cannot join says so after the first of these, and then at the other interval.
	firstComplaint, laterComplaints = 2 * time.Second, 30 * time.Second
)

// join asks each --join address in turn, until the node is a member one way or
// another.
func (n *Node) join() {
	var doors []*grpc.ClientConn
	for _, address := range n.config.Join {
		conn, err := n.dial(address)
		if err != nil {
			n.stop(fmt.Errorf("--join %s: %w", address, err))
			return
		}
		defer func() { _ = conn.Close() }()
		doors = append(doors, conn)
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
func (n *Node) knock(door *grpc.ClientConn) error {
	if stillConnecting(n.serving, door, connectWait) {
		return errors.New("it has not answered yet")
	}
	ctx, cancel := context.WithTimeout(n.serving, joinTimeout)
	defer cancel()
	admitted, err := peerpb.NewMembershipClient(door).Join(ctx, n.joinRequest())
	if err != nil {
		return n.joinRefused(err)
	}
	n.entering.Lock()
	defer n.entering.Unlock()
	if n.ID() == 0 {
		n.enroll(keyspace.ClusterID(admitted.GetClusterId()), keyspace.NodeID(admitted.GetNode()), admitted.GetState(), false)
	}
	return nil
}

// stillConnecting waits a while for a connection to be made or to fail, and reports whether it has done neither.
func stillConnecting(ctx context.Context, conn *grpc.ClientConn, wait time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		conn.Connect()
		state := conn.GetState()
		if state != connectivity.Idle && state != connectivity.Connecting {
			return false
		}
		if !conn.WaitForStateChange(ctx, state) {
			return true
		}
	}
}

func (n *Node) joinRequest() *peerpb.JoinRequest {
	return &peerpb.JoinRequest{
		Token: n.identity.get().GetToken(), Address: n.config.Advertise, Zone: n.config.Zone, Build: n.config.build().Proto(), FormerSelf: n.past.returning,
	}
}

// joinRefused returns the error if it is worth trying again, and otherwise stops the node.
func (n *Node) joinRefused(err error) error {
	if !version.IsMismatch(err) {
		return err
	}
	n.stop(errors.New(status.Convert(err).Message()))
	return nil
}
