package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
)

// A merge joins two neighbours that have their replicas on the same nodes. The left
// one's log decides everything:
//
//  1. The left logs that it begins an attempt.
//  2. The right freezes for that attempt: it refuses reads, writes and changes.
//  3. The left leader waits until every replica of both has synced that much. Each
//     left replica will then find the same frozen neighbour on its own disk.
//  4. The left logs the merge, and each replica absorbs that neighbour.
//
// If anything fails, the left logs that it gives up, then thaws the right, then logs
// that it has. Whoever leads the left and finds an attempt unfinished does that, so
// the right never has to guess whether it was absorbed.

const (
	// freezeTimeout bounds the time for which the right partition is out of service.
	freezeTimeout = 2 * time.Second
	undoTimeout   = 3 * time.Second
)

// merger drives a merge from the leader of the left partition.
type merger struct {
	*core
	proposer *proposer
	// changing is the changer's lock.
	changing *semaphore.Weighted
	// inspect returns the state of a replica on any node, or nil.
	inspect func(context.Context, keyspace.NodeID, *peerpb.InspectRequest) *peerpb.InspectResponse
}

func (m *merger) merge(ctx context.Context, state *fsm.State, right keyspace.Descriptor) (keyspace.Index, error) {
	if err := m.check(state, right); err != nil {
		return 0, err
	}
	begin := &peerpb.BeginMerge{Epoch: uint64(state.Epoch), Right: right.Proto()}
	attempt, err := m.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_BeginMerge{BeginMerge: begin}})
	if err != nil {
		return 0, err
	}
	m.config.reached(mergeBegun)

	freezeIndex, err := m.freezeNeighbour(ctx, right, attempt)
	if err != nil {
		m.undo()
		return 0, refuse("the merge was given up: %v", err)
	}
	m.config.reached(mergeFrozen)
	return m.endAttempt(ctx, &peerpb.EndMerge{Attempt: uint64(attempt), Outcome: peerpb.EndMerge_OUTCOME_COMMIT, FreezeIndex: uint64(freezeIndex)})
}

func (m *merger) check(left *fsm.State, right keyspace.Descriptor) error {
	if err := errors.Join(requireOnlyVoters(left.Descriptor), requireOnlyVoters(right)); err != nil {
		return err
	}
	if !slices.Equal(left.Voters(), right.Voters()) {
		return refuse("partitions %d and %d are not on the same nodes", left.ID, right.ID)
	}
	if lagging := m.group.Followers.Lagging(); len(lagging) > 0 {
		return refuse("the replica of partition %d on node %d is unreachable or far behind", left.ID, lagging[0])
	}
	// The descriptor comes from the caller. The freeze checks only its epoch, so this checks that the
	// rest of it is what the partition has at that epoch.
	var local *fsm.State
	waiting, cancel := context.WithTimeout(m.ctx, time.Second)
	defer cancel()
	wait.Poll(waiting, func() bool {
		if neighbour := m.registry.all()[right.ID]; neighbour != nil {
			local = neighbour.state.Load()
		}
		return local != nil && local.Epoch >= right.Epoch
	})
	switch {
	case local == nil || local.Epoch != right.Epoch || local.Range != right.Range || !slices.Equal(local.Replicas, right.Replicas):
		return fmt.Errorf("%w: partition %d is not at epoch %d", errStale, right.ID, right.Epoch)
	case left.Range.End != right.Range.Start:
		return refuse("partition %d does not end where %d begins", left.ID, right.ID)
	case !local.Steady():
		return refuse("partition %d is part of another merge", right.ID)
	}
	return nil
}

func (m *merger) freezeFor(right keyspace.Descriptor, attempt keyspace.Index) *peerpb.Freeze {
	return &peerpb.Freeze{Epoch: uint64(right.Epoch), Left: uint64(m.id), Attempt: uint64(attempt)}
}

// freezeNeighbour returns the index of the freeze, once all nodes have synced it.
func (m *merger) freezeNeighbour(ctx context.Context, right keyspace.Descriptor, attempt keyspace.Index) (keyspace.Index, error) {
	ctx, cancel := context.WithTimeout(ctx, freezeTimeout)
	defer cancel()
	// The right partition is not frozen until every left replica has the attempt, so that a slow
	// replica does not keep it out of service.
	err := m.awaitAll(ctx, m.id, right.Voters(), func(s fsm.State) bool { return s.Applied >= attempt })
	if err != nil {
		return 0, err
	}
	freeze := m.freezeFor(right, attempt)
	request := &peerpb.ChangeRequest{Partition: uint64(right.ID), Epoch: uint64(right.Epoch), Change: &peerpb.ChangeRequest_Freeze{Freeze: freeze}}
	response := m.config.ChangeAt(ctx, right.Range.Start, request)
	if response.Outcome != peerpb.ChangeResponse_OUTCOME_DONE {
		return 0, fmt.Errorf("partition %d did not freeze: %s", right.ID, response.Reason)
	}
	return keyspace.Index(response.Index), m.awaitAll(ctx, right.ID, right.Voters(), func(s fsm.State) bool {
		return s.FrozenBy(freeze) && s.Frozen.Index == response.Index
	})
}

// awaitAll waits until a partition's state meets a condition on each of some nodes.
func (m *merger) awaitAll(ctx context.Context, id keyspace.PartitionID, nodes []keyspace.NodeID, condition func(fsm.State) bool) error {
	var all errgroup.Group
	for _, node := range nodes {
		all.Go(func() error {
			met := wait.Poll(ctx, func() bool {
				state := m.inspect(ctx, node, &peerpb.InspectRequest{Partition: uint64(id)}).GetState()
				return state != nil && condition(fsm.StateFrom(state))
			})
			if !met {
				return fmt.Errorf("the replica of partition %d on node %d did not keep up", id, node)
			}
			return nil
		})
	}
	return all.Wait()
}

func (m *merger) endAttempt(ctx context.Context, end *peerpb.EndMerge) (keyspace.Index, error) {
	return m.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_EndMerge{EndMerge: end}})
}

// resume undoes an attempt that nobody is driving any more.
func (m *merger) resume() {
	if m.state.Load().Merging != nil && m.changing.TryAcquire(1) {
		started := m.tasks.Spawn(func() {
			defer m.changing.Release(1)
			m.undo()
		})
		if !started {
			m.changing.Release(1)
		}
	}
}

// undo gives up an attempt and thaws the right partition. If it cannot finish, resume tries again
// later. The caller holds changing.
func (m *merger) undo() {
	merging := m.state.Load().Merging
	if merging == nil {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, undoTimeout)
	defer cancel()
	if !merging.GivenUp {
		// This is refused if the merge turns out to have been committed before it.
		if _, err := m.endAttempt(ctx, &peerpb.EndMerge{Attempt: merging.Attempt, Outcome: peerpb.EndMerge_OUTCOME_GIVE_UP}); err != nil {
			return
		}
	}
	right := keyspace.DescriptorFrom(merging.Right)
	thaw := &peerpb.Thaw{Freeze: m.freezeFor(right, keyspace.Index(merging.Attempt))}
	response := m.config.ChangeAt(ctx, right.Range.Start, &peerpb.ChangeRequest{Partition: uint64(right.ID), Change: &peerpb.ChangeRequest_Thaw{Thaw: thaw}})
	settled := response.Outcome == peerpb.ChangeResponse_OUTCOME_DONE
	for _, route := range response.Routes {
		settled = settled || replaced(right, keyspace.DescriptorFrom(route.Partition))
	}
	if settled {
		_, err := m.endAttempt(ctx, &peerpb.EndMerge{Attempt: merging.Attempt, Outcome: peerpb.EndMerge_OUTCOME_FORGET})
		m.logger.Info("gave up a merge", "right", right.ID, "finished", err == nil)
	}
}

func (a *applier) freeze(freeze *peerpb.Freeze) bool {
	if !a.machine.Freeze(freeze) {
		return false
	}
	a.config.reached(beforeFreeze)
	a.commit(true)
	a.config.reached(afterFreeze)
	return true
}

func (a *applier) endMerge(end *peerpb.EndMerge) bool {
	attempt := keyspace.Index(end.Attempt)
	switch end.Outcome {
	case peerpb.EndMerge_OUTCOME_COMMIT:
		return a.machine.MayAbsorb(attempt) && a.absorb(keyspace.Index(end.FreezeIndex))
	case peerpb.EndMerge_OUTCOME_GIVE_UP:
		return a.machine.GiveUpMerge(attempt)
	default:
		return a.machine.ForgetMerge(attempt)
	}
}

func (a *applier) absorb(freezeIndex keyspace.Index) bool {
	id := keyspace.PartitionID(a.machine.Merging.Right.Id)
	a.topology.mu.Lock()
	defer a.topology.mu.Unlock()
	right := a.registry.all()[id]
	if right != nil {
		right.stop()
	}
	a.machine.Absorb(a.topology.load(id), freezeIndex)
	a.absorbFeed(right)
	a.config.reached(beforeMerge)
	a.commit(true)
	a.config.reached(afterMerge)
	a.topology.register(nil, id)
	a.config.Store.DropLogs(id)
	a.sweeper.Expect(1) // nothing is known of the neighbour's expiries
	return true
}
