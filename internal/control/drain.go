package control

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// ReplicasWanted is how many voters each partition has, given enough nodes.
const ReplicasWanted = 3

const drainPoll = 100 * time.Millisecond

// Drain has the planner empty a node, and waits until it has.
func (c *Controller) Drain(ctx context.Context, node keyspace.NodeID, send func(*pb.Progress)) error {
	err := c.mark(ctx, node, "An operator is draining it, so its replicas move to other nodes.", func(member *peerpb.Member, layout placement.Snapshot) error {
		if member.GetDraining() {
			return errUnchanged
		}
		member.Draining = true
		return checkRoom(layout, node)
	})
	if err != nil {
		return err
	}
	return c.awaitEmpty(ctx, node, false, send)
}

// Undrain lets a node take replicas again, and calls off its removal.
func (c *Controller) Undrain(ctx context.Context, node keyspace.NodeID, send func(*pb.Progress)) error {
	err := c.mark(ctx, node, "An operator has ended its draining, so it takes replicas again.", func(member *peerpb.Member, _ placement.Snapshot) error {
		if !member.GetDraining() && !member.GetRemoving() {
			return errUnchanged
		}
		member.Draining, member.Removing = false, false
		return nil
	})
	if err == nil {
		send(&pb.Progress{Message: fmt.Sprintf("node %d takes replicas again", node)})
	}
	return err
}

// Remove has the planner empty a node, and waits until it is no longer a member.
func (c *Controller) Remove(ctx context.Context, node keyspace.NodeID, send func(*pb.Progress)) error {
	if !metastore.Removed(c.currentState(), node) {
		err := c.mark(ctx, node, "An operator is removing it, so its replicas are replaced.", func(member *peerpb.Member, layout placement.Snapshot) error {
			if member.GetRemoving() {
				return errUnchanged
			}
			member.Removing = true
			if err := checkMajorities(layout, node); err != nil {
				return err
			}
			if n, _ := nodeIn(layout, node); n.Liveness != placement.Live {
				return nil // going on without it loses nothing
			}
			return checkRoom(layout, node)
		})
		if err != nil {
			return err
		}
	}
	return c.awaitEmpty(ctx, node, true, send)
}

// mark changes a member's entry and tells of it. The layout is taken inside the
// update, so that two operators cannot each count on the other's node.
func (c *Controller) mark(ctx context.Context, node keyspace.NodeID, reason string, change func(*peerpb.Member, placement.Snapshot) error) error {
	if err := c.awaitWarm(ctx); err != nil {
		return err
	}
	return c.amend(func(state *peerpb.ClusterState) ([]*pb.Event, error) {
		member := metastore.Member(state, node)
		if member == nil {
			return nil, noSuchNode(node)
		}
		return []*pb.Event{{Action: "drain", Subject: nodeSubject(node), Reason: reason}}, change(member, c.layout())
	})
}

func nodeIn(layout placement.Snapshot, id keyspace.NodeID) (placement.Node, bool) {
	if at := slices.IndexFunc(layout.Nodes, func(n placement.Node) bool { return n.ID == id }); at >= 0 {
		return layout.Nodes[at], true
	}
	return placement.Node{Liveness: placement.Dead}, false
}

// liveVoters counts those of a partition, but for one node.
func liveVoters(layout placement.Snapshot, p placement.Partition, without keyspace.NodeID) int {
	count := 0
	for _, voter := range p.Voters() {
		if node, _ := nodeIn(layout, voter); voter != without && node.Liveness == placement.Live {
			count++
		}
	}
	return count
}

// checkMajorities refuses to give up a node that a partition cannot do without.
func checkMajorities(layout placement.Snapshot, node keyspace.NodeID) error {
	for _, p := range layout.Partitions {
		if live := liveVoters(layout, p, node); slices.Contains(p.Voters(), node) && live < p.Quorum() {
			return refusal("a majority of partition %d needs node %d: without it, %d of its %d voters are up, and it takes %d; bring the other nodes back or add some first",
				p.ID, node, live, len(p.Voters()), p.Quorum())
		}
	}
	return nil
}

// checkRoom refuses to empty a node whose replicas would have nowhere to go.
func checkRoom(layout placement.Snapshot, node keyspace.NodeID) error {
	others := 0
	for _, other := range layout.Nodes {
		if other.ID != node && other.Liveness == placement.Live && !other.Draining {
			others++
		}
	}
	for _, p := range layout.Partitions {
		if needed := min(len(p.Voters()), ReplicasWanted); slices.Contains(p.Voters(), node) && others < needed {
			return refusal("the replicas of node %d have nowhere to go: partition %d has %d, and without that node %s could hold them; add a node first",
				node, p.ID, needed, plural(others, "live node"))
		}
	}
	return nil
}

func (c *Controller) awaitEmpty(ctx context.Context, node keyspace.NodeID, removing bool, send func(*pb.Progress)) error {
	var watch stallWatch
	total, told := 0, -1
	for c.ctx.Err() == nil {
		layout := c.layout()
		member, left := metastore.Member(c.currentState(), node), replicasOn(layout, node)
		total = max(total, left)
		progress := &pb.Progress{Done: uint32(total - left), Total: uint32(total)}
		switch {
		case member == nil:
			progress.Message = fmt.Sprintf("node %d has been removed", node)
			send(progress)
			return nil
		case !member.GetRemoving() && (removing || !member.GetDraining()):
			return status.Errorf(codes.Aborted, "the draining of node %d was cancelled", node)
		case left == 0 && !removing:
			progress.Message = fmt.Sprintf("node %d is empty; it can be removed now", node)
			send(progress)
			return nil
		case watch.stalled(time.Now(), left, layout.Running):
			return c.drainStalled(layout, node)
		case left != told && left > 0:
			progress.Message, told = fmt.Sprintf("node %d has %s left", node, plural(left, "replica")), left
			send(progress)
		}
		if !syncx.Sleep(ctx, drainPoll) {
			return status.FromContextError(ctx.Err()).Err()
		}
	}
	return ErrNoController
}

// drainStalled says why a node's replicas stay where they are.
func (c *Controller) drainStalled(layout placement.Snapshot, node keyspace.NodeID) error {
	why := "`kvctl status` shows what is down."
	for _, p := range layout.Partitions {
		if _, there := p.On(node); there {
			why = c.Explain(p.Range.Start)
			break
		}
	}
	return refusal("node %d still has %s, and none could be moved for %s; the cluster goes on trying, so keep the node and its data. %s",
		node, plural(replicasOn(layout, node), "replica"), stallTimeout, why)
}
