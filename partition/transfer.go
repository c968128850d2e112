package partition

import (
	"context"
	"errors"
	"math/rand/v2"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
)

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
	if !c.group.Leading() || !c.changing.Acquire(ctx) {
		return
	}
	defer c.changing.Release()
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
	case !c.proposer.turn.Acquire(ctx):
		return refuse("partition %d is not committing its writes", c.id)
	}
	defer c.proposer.turn.Release()

	switch err := c.group.Transfer(ctx, member); {
	case errors.Is(err, consensus.ErrTargetBehind):
		return refuse("the replica of partition %d on node %d did not catch up", c.id, node)
	case errors.Is(err, consensus.ErrTargetLost):
		return refuse("node %d did not win the election for partition %d", node, c.id)
	default:
		return err
	}
}
