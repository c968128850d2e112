package partition

import (
	"context"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

// A split copies nothing. Each replica applies the same entry, and in one synced
// batch shortens its own range and writes the state of a new replica for each piece.

// proposeSplit proposes the entry of protocol 1, which makes one piece and leaves it to an election.
func (c *changer) proposeSplit(ctx context.Context, state *fsm.State, split *peerpb.SplitAt) (keyspace.Index, error) {
	if err := c.checkPieces(state, []*peerpb.Piece{{Start: split.Address, Partition: split.Child}}); err != nil {
		return 0, err
	}
	entry := &peerpb.Split{Epoch: uint64(state.Epoch), At: split.Address, Child: split.Child}
	return c.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Split{Split: entry}})
}

// proposeMultiSplit names this node as the first leader of any piece whose own could not start at once.
func (c *changer) proposeMultiSplit(ctx context.Context, state *fsm.State, pieces []*peerpb.Piece) (keyspace.Index, error) {
	if c.config.Version.Protocol() < version.CheapSteps {
		return 0, refuse("node %d has not yet learnt that protocol %d is active", c.config.Node, version.CheapSteps)
	}
	if err := c.checkPieces(state, pieces); err != nil {
		return 0, err
	}
	entry := &peerpb.MultiSplit{Epoch: uint64(state.Epoch)}
	for _, piece := range pieces {
		leader, isMember := state.On(keyspace.NodeID(piece.Leader))
		if !isMember || !c.group.Followers.KeepsUp(leader) {
			leader.Node = c.config.Node
		}
		entry.Pieces = append(entry.Pieces, &peerpb.Piece{Start: piece.Start, Partition: piece.Partition, Leader: uint64(leader.Node)})
	}
	return c.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_MultiSplit{MultiSplit: entry}})
}

func (c *changer) checkPieces(state *fsm.State, pieces []*peerpb.Piece) error {
	if err := requireOnlyVoters(state.Descriptor); err != nil {
		return err
	}
	if !state.Divides(pieces) {
		return refuse("the split point is not inside partition %d, or is out of order", c.id)
	}
	seen := map[uint64]bool{0: true}
	for _, piece := range pieces {
		if seen[piece.Partition] || c.registry.all()[keyspace.PartitionID(piece.Partition)] != nil {
			return refuse("partition id %d is taken", piece.Partition)
		}
		seen[piece.Partition] = true
	}
	return nil
}

// asMultiSplit returns an entry of protocol 1 as one piece with no leader named.
func asMultiSplit(split *peerpb.Split) *peerpb.MultiSplit {
	return &peerpb.MultiSplit{Epoch: split.Epoch, Pieces: []*peerpb.Piece{{Start: split.At, Partition: split.Child}}}
}

func (a *applier) split(split *peerpb.MultiSplit) bool {
	if !a.machine.MaySplit(split) {
		return false
	}
	a.topology.mu.Lock()
	defer a.topology.mu.Unlock()
	var seeded []*peerpb.Piece
	for _, piece := range slices.Backward(split.Pieces) {
		child, _ := a.machine.Split(&peerpb.Split{Epoch: uint64(a.machine.Epoch), At: piece.Start, Child: piece.Partition})
		if a.makeWayFor(child) {
			a.machine.Seed(child, piece.Leader != 0)
			seeded = append(seeded, piece)
		} else {
			a.machine.Discard(child)
		}
	}
	a.config.reached(beforeSplit)
	// The pieces are synced before they start. Were one to lead, vote or accept entries and
	// then be seeded again after a crash, it would lose what it had applied.
	a.commit(true)
	a.config.reached(afterSplit)
	for _, piece := range seeded {
		a.startPiece(piece)
		a.config.reached(pieceStarted)
	}
	if len(seeded) == 0 {
		a.topology.register(nil)
	}
	return true
}

// startPiece runs a replica that has just been seeded. The caller holds topology.mu.
func (a *applier) startPiece(piece *peerpb.Piece) {
	m := a.topology.load(keyspace.PartitionID(piece.Partition))
	m.FirstLeader = keyspace.NodeID(piece.Leader)
	m.Feed = a.feed.Part(m.Range)
	leads := m.FirstLeader == a.config.Node || m.FirstLeader == 0 && a.group.Leading()
	r := a.topology.start(m)
	r.group.Elections.HoldPolls(consensus.ElectionAllowance) // the intended leader goes first
	if leads {
		a.tasks.Spawn(func() { r.group.Elections.Campaign() })
	}
	a.topology.register(r)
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
