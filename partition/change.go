package partition

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

// refusedError says why a change was not made.
type refusedError string

func (e refusedError) Error() string { return string(e) }

func refuse(format string, args ...any) error { return refusedError(fmt.Sprintf(format, args...)) }

var (
	errNotLeader = errors.New("this node does not lead the partition")
	errStale     = errors.New("the partition has changed meanwhile")
)

// Change rearranges a partition that this node leads, and waits for the outcome.
func (h *Host) Change(ctx context.Context, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	r := h.registry.all()[keyspace.PartitionID(request.Partition)]
	if r == nil || r.empty() {
		return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_NOT_LEADER, Reason: errNotLeader.Error()}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()

	index, err := r.changer.change(ctx, request)
	response := &peerpb.ChangeResponse{Outcome: outcomeOf(err), Index: uint64(index)}
	if err != nil {
		response.Reason = err.Error()
	}
	response.Routes = append(response.Routes, r.Route().Proto())
	electing, cancel := context.WithTimeout(ctx, consensus.ElectionAllowance)
	defer cancel()
	for _, id := range append(slicex.Map(request.GetMultiSplit().GetPieces(), (*peerpb.Piece).GetPartition), request.GetSplit().GetChild()) {
		if child := h.registry.all()[keyspace.PartitionID(id)]; child != nil && !child.empty() {
			child.group.Await(electing, func() bool { return child.Route().Leader != 0 })
			response.Routes = append(response.Routes, child.Route().Proto())
		}
	}
	return response
}

func outcomeOf(err error) peerpb.ChangeResponse_Outcome {
	var refused refusedError
	switch {
	case err == nil:
		return peerpb.ChangeResponse_OUTCOME_DONE
	case errors.Is(err, errNotLeader) || consensus.NotProposed(err):
		return peerpb.ChangeResponse_OUTCOME_NOT_LEADER
	case errors.Is(err, errStale):
		return peerpb.ChangeResponse_OUTCOME_STALE
	case errors.As(err, &refused):
		return peerpb.ChangeResponse_OUTCOME_REFUSED
	}
	return peerpb.ChangeResponse_OUTCOME_UNKNOWN
}

// changer has a leader rearrange its partition: split it, merge it, or change its members or its lead.
type changer struct {
	*core
	proposer *proposer
	locks    *locks
	merger   *merger
	// changing is held for the whole of any change, and is taken before the proposer's turn.
	changing *semaphore.Weighted
}

// change runs one change at a time: it checks the epoch, proposes, and waits until the entry is
// applied. The check comes first because raft acts on a change of members as soon as
// it is appended, so applying it is too late to refuse.
func (c *changer) change(ctx context.Context, request *peerpb.ChangeRequest) (keyspace.Index, error) {
	if !c.group.Leading() {
		return 0, errNotLeader
	}
	if c.changing.Acquire(ctx, 1) != nil {
		return 0, refuse("another change to partition %d is under way", c.id)
	}
	defer c.changing.Release(1)
	defer c.group.Hurry()()

	switch change := request.Change.(type) {
	case *peerpb.ChangeRequest_Digest:
		return c.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Digest{Digest: &peerpb.Digest{}}})
	case *peerpb.ChangeRequest_Thaw:
		return c.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Thaw{Thaw: change.Thaw}})
	}
	state, err := c.settledState(ctx, keyspace.Epoch(request.Epoch))
	switch {
	case err != nil:
		return 0, err
	case state.Epoch != keyspace.Epoch(request.Epoch):
		return 0, fmt.Errorf("%w: it is at epoch %d, not %d", errStale, state.Epoch, request.Epoch)
	case request.GetLead() != 0:
		return 0, c.transfer(ctx, keyspace.NodeID(request.GetLead()))
	case !state.Steady():
		return 0, refuse("partition %d is part of a merge", c.id)
	}
	switch change := request.Change.(type) {
	case *peerpb.ChangeRequest_Split:
		return c.proposeSplit(ctx, state, change.Split)
	case *peerpb.ChangeRequest_MultiSplit:
		return c.proposeMultiSplit(ctx, state, change.MultiSplit.GetPieces())
	case *peerpb.ChangeRequest_Merge:
		return c.merger.merge(ctx, state, keyspace.DescriptorFrom(change.Merge))
	case *peerpb.ChangeRequest_Bucket:
		return c.proposeBucket(ctx, change.Bucket)
	case *peerpb.ChangeRequest_Clear:
		return c.proposeClear(ctx, state, change.Clear)
	case *peerpb.ChangeRequest_Freeze:
		return c.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Freeze{Freeze: change.Freeze}})
	case *peerpb.ChangeRequest_AddLearner:
		return c.addLearner(state, keyspace.NodeID(change.AddLearner))
	case *peerpb.ChangeRequest_Promote:
		return c.promote(ctx, state, keyspace.NodeID(change.Promote))
	case *peerpb.ChangeRequest_Remove:
		return c.removeMember(state, keyspace.NodeID(change.Remove))
	}
	return 0, refuse("the request names no change")
}

// settledState returns the state once every earlier change has been applied. That takes no raft round
// if this leader has applied an entry of its own term, and has seen the outcome of each change that it
// proposed. An unexpected epoch is confirmed with a round, since this replica may have been deposed.
// The caller holds changing.
func (c *changer) settledState(ctx context.Context, expected keyspace.Epoch) (*fsm.State, error) {
	term, leading := c.group.LeadingTerm()
	if state := c.state.Load(); leading && state.AppliedTerm == term && state.Epoch == expected && !c.proposer.changeInDoubt.Load() {
		return state, nil
	}
	state, err := c.proposer.barrier(ctx)
	if err == nil {
		c.proposer.changeInDoubt.Store(false)
	}
	return state, err
}

// requireOnlyVoters refuses a split or merge in the middle of a move.
func requireOnlyVoters(d keyspace.Descriptor) error {
	switch {
	case d.ID == keyspace.SystemPartition:
		return refuse("the system partition never splits or merges")
	case len(d.Voters()) != len(d.Replicas):
		return refuse("partition %d is still adding a replica", d.ID)
	}
	return nil
}
