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

// transfer hands the leadership to another node, which raft does not check to be a voter.
// The caller holds changing.
func (r *Replica) transfer(ctx context.Context, node keyspace.NodeID) error {
	member, ok := r.state.Load().On(node)
	switch {
	case node == r.node():
		return nil
	case !ok || member.Learner:
		return refuse("node %d has no voting replica of partition %d", node, r.id)
	case !r.group.Followers.KeepsUp(member):
		return refuse("the replica of partition %d on node %d is unreachable or far behind", r.id, node)
	case !r.proposing.Acquire(ctx):
		return refuse("partition %d is not committing its writes", r.id)
	}
	defer r.proposing.Release()

	switch err := r.group.Transfer(ctx, member); {
	case errors.Is(err, consensus.ErrTargetBehind):
		return refuse("the replica of partition %d on node %d did not catch up", r.id, node)
	case errors.Is(err, consensus.ErrTargetLost):
		return refuse("node %d did not win the election for partition %d", node, r.id)
	default:
		return err
	}
}

// HandOver gives every leadership to another node, as far as it can before the
// context ends.
func (h *Host) HandOver(ctx context.Context) {
	var transfers errgroup.Group
	transfers.SetLimit(maxTransfers)
	for _, r := range h.replicas() {
		transfers.Go(func() error {
			if !r.Leading() || !r.changing.Acquire(ctx) {
				return nil
			}
			defer r.changing.Release()
			voters := r.state.Load().Voters()
			for _, i := range rand.Perm(len(voters)) {
				if voters[i] != r.node() && r.Leading() {
					if err := r.transfer(ctx, voters[i]); err != nil {
						r.logger.Debug("could not hand over", "to", voters[i], "error", err)
					}
				}
			}
			return nil
		})
	}
	_ = transfers.Wait() // none returns an error
}
