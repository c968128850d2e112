package partition

import (
	"context"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

// A split copies nothing. Each replica applies the same entry, and in one synced
// batch shortens its own range and writes the state of a new replica for the rest.

func (c *changer) proposeSplit(ctx context.Context, state *fsm.State, split *peerpb.SplitAt) (keyspace.Index, error) {
	if err := requireOnlyVoters(state.Descriptor); err != nil {
		return 0, err
	}
	switch at := keyspace.Address(split.Address); {
	case at <= state.Range.Start || at >= state.Range.End:
		return 0, refuse("the split point is not inside partition %d", c.id)
	case split.Child == 0 || c.registry.all()[keyspace.PartitionID(split.Child)] != nil:
		return 0, refuse("partition id %d is taken", split.Child)
	}
	entry := &peerpb.Split{Epoch: uint64(state.Epoch), At: split.Address, Child: split.Child}
	return c.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Split{Split: entry}})
}

func (a *applier) split(split *peerpb.Split) bool {
	child, ok := a.machine.Split(split)
	if !ok {
		return false
	}
	a.topology.mu.Lock()
	defer a.topology.mu.Unlock()

	wanted := a.makeWayFor(child)
	if wanted {
		a.machine.Seed(child)
	} else {
		a.machine.Discard(child)
	}
	a.config.reached(beforeSplit)
	// The child is synced before it starts: were it to vote or accept entries and
	// then be seeded again after a crash, it would lose what it had applied.
	a.commit(true)
	a.config.reached(afterSplit)
	if !wanted {
		a.topology.register(nil)
		return true
	}

	r := a.topology.start(a.topology.load(child.ID))
	if a.group.Leading() {
		a.tasks.Spawn(func() { r.group.Elections.Campaign() })
	}
	r.group.Elections.HoldPolls(consensus.ElectionAllowance) // the parent's leader goes first
	a.topology.register(r)
	return true
}

// makeWayFor reports whether this node is still a member of the child. If so, it stops any empty
// replica that a message from a quicker peer has started for the child. That replica's vote is kept.
func (a *applier) makeWayFor(child keyspace.Descriptor) bool {
	early := a.registry.all()[child.ID]
	if early != nil && !early.empty() { // its snapshot would have overlapped this replica
		panic(fmt.Sprintf("partition %d splits off %d, which has data already: %+v", a.id, child.ID, early.state.Load()))
	}
	member, _ := child.On(a.config.Node)
	if member.ID != a.self || early != nil && early.self != a.self || a.config.Store.Buried(child.ID, a.self) {
		return false
	}
	if early != nil {
		early.stop()
	}
	return true
}
