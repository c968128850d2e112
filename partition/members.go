package partition

import (
	"context"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

func (r *Replica) addLearner(state *fsm.State, node keyspace.NodeID) (keyspace.Index, error) {
	if _, ok := state.On(node); ok {
		return 0, refuse("node %d already has a replica of partition %d", node, r.id)
	}
	// Epochs only rise, so this id is above any that the node has had.
	id := serverID(keyspace.Replica{Node: node, ID: keyspace.ReplicaID(state.Epoch + 1)})
	return r.reconfigure(func() raft.IndexFuture { return r.raft().AddNonvoter(id, raft.ServerAddress(id), 0, 0) })
}

// promote gives a learner its vote. Raft would do so at once, and the partition
// might then stand still until the new voter had caught up.
func (r *Replica) promote(ctx context.Context, state *fsm.State, node keyspace.NodeID) (keyspace.Index, error) {
	member, ok := state.On(node)
	if !ok || !member.Learner {
		return 0, refuse("node %d has no learner of partition %d", node, r.id)
	}
	caughtUp := poll(ctx, func() bool {
		return r.term() != state.AppliedTerm || !r.Leading() || r.follower(member).match >= state.Applied && r.keepsUp(member)
	})
	switch {
	case !caughtUp:
		return 0, refuse("the learner of partition %d on node %d has not caught up", r.id, node)
	case r.term() != state.AppliedTerm: // another leader may have changed anything
		return 0, errNotLeader
	}
	id := serverID(member)
	return r.reconfigure(func() raft.IndexFuture { return r.raft().AddVoter(id, raft.ServerAddress(id), 0, 0) })
}

func (r *Replica) removeMember(state *fsm.State, node keyspace.NodeID) (keyspace.Index, error) {
	member, ok := state.On(node)
	switch {
	case !ok:
		return 0, refuse("node %d has no replica of partition %d", node, r.id)
	case node == r.node():
		return 0, refuse("node %d leads partition %d, and must hand over first", node, r.id)
	}
	rest := keyspace.Descriptor{Replicas: slices.DeleteFunc(slices.Clone(state.Replicas), func(m keyspace.Replica) bool { return m == member })}
	working := 0
	for _, m := range rest.Replicas {
		if !m.Learner && (m.Node == r.node() || r.keepsUp(m)) {
			working++
		}
	}
	if !member.Learner && working < rest.Quorum() {
		return 0, refuse("without node %d, partition %d would have %d working replicas of the %d that a majority needs", node, r.id, working, rest.Quorum())
	}
	return r.reconfigure(func() raft.IndexFuture { return r.raft().RemoveServer(serverID(member), 0, 0) })
}

// reconfigure is not cut short by its caller: a change that raft has yet to take could
// otherwise land after the next one's check of the epoch.
func (r *Replica) reconfigure(begin func() raft.IndexFuture) (keyspace.Index, error) {
	var future raft.IndexFuture
	err := r.outcome(r.ctx, func() raft.Future {
		future = begin()
		return future
	})
	if err != nil {
		return 0, err
	}
	r.announce()
	return keyspace.Index(future.Index()), nil
}
