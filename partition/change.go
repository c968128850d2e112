package partition

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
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
	r := h.replicas()[keyspace.PartitionID(request.Partition)]
	if r == nil || r.empty() {
		return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_NOT_LEADER, Reason: errNotLeader.Error()}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()

	index, err := r.change(ctx, request)
	response := &peerpb.ChangeResponse{Outcome: outcomeOf(err), Index: uint64(index)}
	if err != nil {
		response.Reason = err.Error()
	}
	response.Routes = append(response.Routes, r.Route().Proto())
	if child := h.replicas()[keyspace.PartitionID(request.GetSplit().GetChild())]; child != nil && !child.empty() {
		child.group.AwaitFor(consensus.ElectionAllowance, func() bool { return child.Route().Leader != 0 })
		response.Routes = append(response.Routes, child.Route().Proto())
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

// change runs one change at a time: barrier, check the epoch, propose, wait for
// apply. The check comes first because raft acts on a change of members as soon as
// it is appended, so applying it is too late to refuse.
func (r *Replica) change(ctx context.Context, request *peerpb.ChangeRequest) (keyspace.Index, error) {
	if !r.Leading() {
		return 0, errNotLeader
	}
	if !r.changing.Acquire(ctx) {
		return 0, refuse("another change to partition %d is under way", r.id)
	}
	defer r.changing.Release()

	switch change := request.Change.(type) {
	case *peerpb.ChangeRequest_Digest:
		return r.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Digest{Digest: &peerpb.Digest{}}})
	case *peerpb.ChangeRequest_Thaw:
		return r.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Thaw{Thaw: change.Thaw}})
	}
	state, err := r.barrier(ctx)
	switch {
	case err != nil:
		return 0, err
	case state.Epoch != keyspace.Epoch(request.Epoch):
		return 0, fmt.Errorf("%w: it is at epoch %d, not %d", errStale, state.Epoch, request.Epoch)
	case request.GetLead() != 0:
		return 0, r.transfer(ctx, keyspace.NodeID(request.GetLead()))
	case !state.Steady():
		return 0, refuse("partition %d is part of a merge", r.id)
	}
	switch change := request.Change.(type) {
	case *peerpb.ChangeRequest_Split:
		return r.proposeSplit(ctx, state, change.Split)
	case *peerpb.ChangeRequest_Merge:
		return r.merge(ctx, state, keyspace.DescriptorFrom(change.Merge))
	case *peerpb.ChangeRequest_Bucket:
		return r.proposeBucket(ctx, change.Bucket)
	case *peerpb.ChangeRequest_Clear:
		return r.proposeClear(ctx, state, change.Clear.GetTenant())
	case *peerpb.ChangeRequest_Freeze:
		return r.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Freeze{Freeze: change.Freeze}})
	case *peerpb.ChangeRequest_AddLearner:
		return r.addLearner(state, keyspace.NodeID(change.AddLearner))
	case *peerpb.ChangeRequest_Promote:
		return r.promote(ctx, state, keyspace.NodeID(change.Promote))
	case *peerpb.ChangeRequest_Remove:
		return r.removeMember(state, keyspace.NodeID(change.Remove))
	}
	return 0, refuse("the request names no change")
}

// barrier returns the state once all earlier entries are applied. If it fails, the
// change itself has not been proposed.
func (r *Replica) barrier(ctx context.Context) (*fsm.State, error) {
	if _, err := r.propose(ctx, new(peerpb.Command)); err != nil {
		return nil, errNotLeader
	}
	return r.state.Load(), nil
}

func (r *Replica) proposeChange(ctx context.Context, command *peerpb.Command) (keyspace.Index, error) {
	outcome, err := r.propose(ctx, command)
	switch {
	case err != nil:
		return 0, err
	case outcome.refusal != nil:
		return 0, outcome.refusal
	}
	return outcome.index, nil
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
