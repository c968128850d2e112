package controller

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
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const drainPoll = 100 * time.Millisecond

// Drain has the planner empty a node, and waits until it has.
func (m *Members) Drain(ctx context.Context, node keyspace.NodeID, send func(*pb.Progress)) error {
	err := m.mark(ctx, node, "An operator is draining it, so its replicas move to other nodes.", func(member *peerpb.Member, snapshot placement.Snapshot) error {
		if member.GetDraining() {
			return errUnchanged
		}
		member.Draining = true
		return checkRoom(snapshot, node)
	})
	if err != nil {
		return err
	}
	return m.awaitEmpty(ctx, node, false, send)
}

// Undrain lets a node take replicas again, and calls off its removal.
func (m *Members) Undrain(ctx context.Context, node keyspace.NodeID, send func(*pb.Progress)) error {
	err := m.mark(ctx, node, "An operator has cancelled its drain or removal, so it takes replicas again.", func(member *peerpb.Member, _ placement.Snapshot) error {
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
func (m *Members) Remove(ctx context.Context, node keyspace.NodeID, send func(*pb.Progress)) error {
	if !metastore.Removed(m.view.currentState(), node) {
		err := m.mark(ctx, node, "An operator is removing it, so its replicas are replaced.", func(member *peerpb.Member, snapshot placement.Snapshot) error {
			if member.GetRemoving() {
				return errUnchanged
			}
			member.Removing = true
			if err := checkMajorities(snapshot, node); err != nil {
				return err
			}
			if !isLive(snapshot, node) {
				return nil // the node is down already, so removing it loses no working replica
			}
			return checkRoom(snapshot, node)
		})
		if err != nil {
			return err
		}
	}
	return m.awaitEmpty(ctx, node, true, send)
}

// mark changes a member's entry and emits an event. It takes the snapshot inside the update, so
// that two operators cannot each count on the node that the other is draining.
func (m *Members) mark(ctx context.Context, node keyspace.NodeID, why reason.Fixed, change func(*peerpb.Member, placement.Snapshot) error) error {
	if err := m.term.awaitWarm(ctx); err != nil {
		return err
	}
	return m.store.update(func(state *peerpb.ClusterState) error {
		member := metastore.Member(state, node)
		if member == nil {
			return noSuchNode(node)
		}
		err := change(member, m.snapshots.unloaded())
		// An older controller would keep the name when somebody else drains the node again.
		if member.EmptiedBy = ""; (member.GetDraining() || member.GetRemoving()) && metastore.ActiveVersion(state) >= version.TokenLifetimes {
			member.EmptiedBy = auth.Actor(ctx)
		}
		return err
	}, by(ctx, aboutNode("drain", node, "%s", why)))
}

// checkMajorities refuses to give up a node that a partition cannot do without.
func checkMajorities(snapshot placement.Snapshot, node keyspace.NodeID) error {
	for _, p := range snapshot.Partitions {
		if live := liveVoters(snapshot, p, node); slices.Contains(p.Voters(), node) && live < p.Quorum() {
			return refusal("a majority of partition %d needs node %d: without it, %d of its %d voters are up, and it takes %d; bring the other nodes back or add some first",
				p.ID, node, live, len(p.Voters()), p.Quorum())
		}
	}
	return nil
}

// checkRoom refuses to empty a node whose replicas would have nowhere to go.
func checkRoom(snapshot placement.Snapshot, node keyspace.NodeID) error {
	others := usableNodes(snapshot, node)
	for _, p := range snapshot.Partitions {
		if needed := min(len(p.Voters()), snapshot.ReplicationFactor()); slices.Contains(p.Voters(), node) && others < needed {
			remedy := "add a node first"
			if others >= placement.MinReplicas {
				remedy += fmt.Sprintf(", or set replicas to %d", placement.MinReplicas)
			}
			return refusal("the replicas of node %d have nowhere to go: partition %d has %d, and without that node %s could hold them; %s",
				node, p.ID, needed, plural(others, "live node"), remedy)
		}
	}
	return nil
}

// awaitEmpty reports progress until a node has no replicas or, if it is being removed, is no longer a member.
func (m *Members) awaitEmpty(ctx context.Context, node keyspace.NodeID, removing bool, send func(*pb.Progress)) error {
	var watch stallWatch
	total, told := 0, -1
	for m.term.ctx.Err() == nil {
		snapshot := m.snapshots.unloaded()
		member, left := metastore.Member(m.view.currentState(), node), replicasOn(snapshot, node)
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
		case watch.stalled(time.Now(), left, snapshot.Running):
			return m.drainStalled(snapshot, node)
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

// drainStalled returns an error that says why a node's replicas stay where they are.
func (m *Members) drainStalled(snapshot placement.Snapshot, node keyspace.NodeID) error {
	why := "`kvctl status` shows what is down."
	for _, p := range snapshot.Partitions {
		if _, there := p.On(node); there {
			why = m.snapshots.executor.Explain(p.Range.Start)
			break
		}
	}
	return refusal("node %d still has %s, and none could be moved for %s; the cluster goes on trying, so keep the node and its data. %s",
		node, plural(replicasOn(snapshot, node), "replica"), stallTimeout, why)
}
