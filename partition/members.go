package partition

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

func (c *changer) addLearner(state *fsm.State, node keyspace.NodeID) (keyspace.Index, error) {
	if _, ok := state.On(node); ok {
		return 0, refuse("node %d already has a replica of partition %d", node, c.id)
	}
	// Epochs only rise, so this id is above any that the node has had.
	return c.group.AddLearner(keyspace.Replica{Node: node, ID: keyspace.ReplicaID(state.Epoch + 1)})
}

// promote gives a learner its vote. Raft would do so at once, and the partition
// might then stand still until the new voter had caught up.
func (c *changer) promote(ctx context.Context, state *fsm.State, node keyspace.NodeID) (keyspace.Index, error) {
	member, ok := state.On(node)
	if !ok || !member.Learner {
		return 0, refuse("node %d has no learner of partition %d", node, c.id)
	}
	caughtUp := c.group.Followers.AwaitProgress(ctx, func() bool {
		return c.group.Term() != state.AppliedTerm || !c.group.Leading() || c.group.Followers.Progress(member).Match >= state.Applied && c.group.Followers.KeepsUp(member)
	})
	switch {
	case !caughtUp:
		return 0, refuse("the learner of partition %d on node %d has not caught up", c.id, node)
	case c.group.Term() != state.AppliedTerm: // another leader may have changed anything
		return 0, errNotLeader
	}
	return c.group.Promote(member)
}

func (c *changer) removeMember(state *fsm.State, node keyspace.NodeID) (keyspace.Index, error) {
	member, ok := state.On(node)
	switch {
	case !ok:
		return 0, refuse("node %d has no replica of partition %d", node, c.id)
	case node == c.config.Node:
		return 0, refuse("node %d leads partition %d, and must hand over first", node, c.id)
	}
	rest := keyspace.Descriptor{Replicas: slices.DeleteFunc(slices.Clone(state.Replicas), func(m keyspace.Replica) bool { return m == member })}
	working := 0
	for _, m := range rest.Replicas {
		if !m.Learner && (m.Node == c.config.Node || c.group.Followers.KeepsUp(m)) {
			working++
		}
	}
	if !member.Learner && working < rest.Quorum() {
		return 0, refuse("without node %d, partition %d would have %d working replicas of the %d that a majority needs", node, c.id, working, rest.Quorum())
	}
	return c.group.Remove(member)
}

const maxTransfers = 16

// HandOver gives every leadership to another node, as far as it can before the
// context ends.
func (h *Host) HandOver(ctx context.Context) {
	var transfers errgroup.Group
	transfers.SetLimit(maxTransfers)
	for _, r := range h.registry.all() {
		transfers.Go(func() error {
			r.changer.handOver(ctx)
			return nil
		})
	}
	_ = transfers.Wait() // none returns an error
}

// handOver gives the leadership to any other voter that will take it.
func (c *changer) handOver(ctx context.Context) {
	if !c.group.Leading() || c.changing.Acquire(ctx, 1) != nil {
		return
	}
	defer c.changing.Release(1)
	defer c.group.Hurry()()
	voters := c.state.Load().Voters()
	for _, i := range rand.Perm(len(voters)) {
		if voters[i] != c.config.Node && c.group.Leading() {
			if err := c.transfer(ctx, voters[i]); err != nil {
				c.logger.Debug("could not hand over", "to", voters[i], "error", err)
			}
		}
	}
}

// transfer hands the leadership to another node, which raft does not check to be a voter.
// The caller holds changing.
func (c *changer) transfer(ctx context.Context, node keyspace.NodeID) error {
	member, ok := c.state.Load().On(node)
	switch {
	case node == c.config.Node:
		return nil
	case !ok || member.Learner:
		return refuse("node %d has no voting replica of partition %d", node, c.id)
	case !c.group.Followers.KeepsUp(member):
		return refuse("the replica of partition %d on node %d is unreachable or far behind", c.id, node)
	case !c.group.Followers.AwaitLog(ctx, member): // writes go on meanwhile, so that their pause is short
		return refuse("the replica of partition %d on node %d did not catch up", c.id, node)
	case !c.proposer.turn.Take(ctx):
		return refuse("partition %d is not committing its writes", c.id)
	}
	defer c.proposer.turn.Give()

	switch err := c.group.Transfer(ctx, member); {
	case errors.Is(err, consensus.ErrTargetBehind):
		return refuse("the replica of partition %d on node %d did not catch up", c.id, node)
	case errors.Is(err, consensus.ErrTargetLost):
		return refuse("node %d did not win the election for partition %d", node, c.id)
	default:
		return err
	}
}
