package partition

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// transferTimeout bounds each wait of a transfer, during which writes queue.
	transferTimeout = time.Second
	// electionPatience is how long a leader waits for the election that it has asked for.
	electionPatience = 3 * time.Second
	maxTransfers     = 16
)

// transfer hands leadership to another node. Raft checks neither that the target is
// a voter nor that it won, and refuses writes for long if it does not; so it is
// asked only once the target has the whole log. The caller holds changing.
func (r *Replica) transfer(ctx context.Context, node keyspace.NodeID) error {
	member, ok := r.state.Load().On(node)
	switch {
	case node == r.node():
		return nil
	case !ok || member.Learner:
		return refuse("node %d has no voting replica of partition %d", node, r.id)
	case !r.keepsUp(member):
		return refuse("the replica of partition %d on node %d is unreachable or far behind", r.id, node)
	case !r.proposing.acquire(ctx):
		return refuse("partition %d is not committing its writes", r.id)
	}
	defer r.proposing.release()

	waiting, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	if !poll(waiting, func() bool { return uint64(r.follower(member).match) >= r.raft().LastIndex() }) {
		return refuse("the replica of partition %d on node %d did not catch up", r.id, node)
	}
	r.announce()
	r.holdPolls(transferTimeout)
	if err := r.askToLead(ctx, member); err != nil {
		return err
	}
	// Hold the waiting writes until their refusal can name the new leader.
	r.awaitFor(transferTimeout, func() bool { return r.Route().Leader != 0 })
	if r.Route().Leader != node {
		return refuse("node %d did not win the election for partition %d", node, r.id)
	}
	return nil
}

// askToLead has raft tell a voter to call an election. Raft then refuses writes until it loses
// the lead or its slow timer ends; so if the voter's call does not come, this replica steps down
// by itself, even after its caller has left, and the usual election follows.
func (r *Replica) askToLead(ctx context.Context, member keyspace.Replica) error {
	term, id := r.term(), serverID(member)
	return r.outcome(ctx, func() raft.Future {
		overdue := time.AfterFunc(electionPatience, func() { r.stepDown(term) })
		defer overdue.Stop()
		transfer := r.raft().LeadershipTransferToServer(id, raft.ServerAddress(id))
		_ = transfer.Error() // outcome asks for it again
		return transfer
	})
}

// HandOver gives every leadership to another node, as far as it can before the
// context ends.
func (h *Host) HandOver(ctx context.Context) {
	var transfers errgroup.Group
	transfers.SetLimit(maxTransfers)
	for _, r := range h.replicas() {
		transfers.Go(func() error {
			if !r.Leading() || !r.changing.acquire(ctx) {
				return nil
			}
			defer r.changing.release()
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
