package controller

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const standsForAWhile reason.Fixed = "The cluster does not undo that for one cool-down."

// pin is the action of a command that finds things as it wants them, and only keeps the planner from changing them.
const pin placement.Action = "pin"

// Partitions carries out operators' commands to split, merge and move partitions. Each command
// stores its constraint before it acts. In the other order, a crash in between would let the
// planner undo what the command did.
type Partitions struct {
	view        *view
	events      *eventLog
	snapshots   *snapshots
	commands    *commandRunner
	constraints *constraintStore
}

// Split starts a partition at an address. The boundary stays until an operator merges it away.
func (ps *Partitions) Split(ctx context.Context, at keyspace.Address, send func(*pb.Progress)) error {
	return ps.commands.run(ctx, send, func(cmd *command) (string, error) {
		snapshot, held, err := cmd.reserve(func(snapshot placement.Snapshot) ([]placement.Partition, error) {
			return covering(snapshot, keyspace.Range{Start: at, End: at.Next()})
		})
		if err != nil {
			return "", err
		}
		if err := ps.constraints.add(&peerpb.Constraint{Boundary: []byte(at)}); err != nil {
			return "", err
		}
		p := held[0]
		if p.Range.Start == at {
			if !p.OperatorSplit {
				ps.pinned(cmd, p, "An operator asked for a boundary at %s, where it starts. It stays until an operator merges it away.", at)
			}
			return fmt.Sprintf("partition %d already starts at %s; that boundary now stays", p.ID, at), nil
		}
		step := placement.Step{Action: placement.Split, SplitAt: []keyspace.Address{at}}
		if err := cmd.execute(snapshot, p, step, "An operator asked for a boundary at %s. It stays until an operator merges it away.", at); err != nil {
			return "", err
		}
		if child, ok := ps.view.route(at); ok {
			return fmt.Sprintf("split partition %d; partition %d starts at %s", p.ID, child.ID, at), nil
		}
		return fmt.Sprintf("split partition %d at %s", p.ID, at), nil
	})
}

// pinned records that a command had no step to take. The format and values give its reason.
func (ps *Partitions) pinned(cmd *command, p placement.Partition, format string, values ...any) {
	event := eventOf(placement.Step{Action: pin, Partition: p.ID, Range: p.Range, Reason: reason.Format(format, values...)})
	event.Partition = uint64(p.ID)
	ps.events.emit(event.By(cmd.actor))
}

// Lead makes one of a partition's voters its leader.
func (ps *Partitions) Lead(ctx context.Context, id keyspace.PartitionID, to keyspace.NodeID, send func(*pb.Progress)) error {
	return ps.commands.run(ctx, send, func(cmd *command) (string, error) {
		snapshot, p, err := cmd.reserveOne(id)
		if err != nil {
			return "", err
		}
		if err := checkTarget(snapshot, to); err != nil {
			return "", err
		}
		if !slices.Contains(p.Voters(), to) {
			return "", refusal("node %d has no replica of partition %d, which is on nodes %v; move one there first", to, id, p.Voters())
		}
		if err := ps.constraints.keepPlacement(id); err != nil {
			return "", err
		}
		if p.Leader != to {
			err = cmd.execute(snapshot, p, placement.Step{Action: placement.MoveLeader, From: p.Leader, To: to}, "An operator asked for node %s to lead it. %s", to, standsForAWhile)
		} else {
			ps.pinned(cmd, p, "An operator asked for node %s to lead it, as it does. %s", to, standsForAWhile)
		}
		return fmt.Sprintf("node %d leads partition %d", to, id), err
	})
}

// Move moves one replica of a partition.
func (ps *Partitions) Move(ctx context.Context, id keyspace.PartitionID, from, to keyspace.NodeID, send func(*pb.Progress)) error {
	return ps.commands.run(ctx, send, func(cmd *command) (string, error) {
		snapshot, p, err := cmd.reserveOne(id)
		if err != nil {
			return "", err
		}
		_, atSource := p.On(from)
		atTarget := slices.Contains(p.Voters(), to)
		if _, member := nodeIn(snapshot, from); !member && !atSource {
			return "", noSuchNode(from)
		}
		switch err := checkTarget(snapshot, to); {
		case err != nil:
			return "", err
		case atSource && atTarget:
			return "", refusal("node %d already has a replica of partition %d, which is on nodes %v", to, id, p.Voters())
		case !atSource && !atTarget:
			return "", refusal("node %d has no replica of partition %d, which is on nodes %v", from, id, p.Voters())
		}
		if err := ps.constraints.keepPlacement(id); err != nil {
			return "", err
		}
		if atSource {
			step := placement.Step{Action: placement.MoveReplica, From: from, To: to}
			if err := cmd.execute(snapshot, p, step, "An operator asked for its replica on node %s to move to node %s. %s", from, to, standsForAWhile); err != nil {
				return "", err
			}
			err = ps.constraints.keepPlacement(id) // the cool-down counts from the end of a long copy
		} else {
			ps.pinned(cmd, p, "An operator asked for it to have a replica on node %s and none on node %s, as it has. %s", to, from, standsForAWhile)
		}
		return fmt.Sprintf("partition %d has a replica on node %d, and none on node %d", id, to, from), err
	})
}

// Merge has a partition absorb its right neighbour, which it first brings onto the
// same nodes. If that neighbour is no longer there, it is taken to be absorbed.
func (ps *Partitions) Merge(ctx context.Context, left, right keyspace.PartitionID, send func(*pb.Progress)) error {
	return ps.commands.run(ctx, send, func(cmd *command) (string, error) {
		// There is one round for each replica that may have to move, one for the merge, and a spare one,
		// because the previous controller's last change can still land after this one has taken its snapshot.
		spare := true
		for range placement.MaxReplicas + 2 {
			snapshot, pair, err := cmd.reserve(func(snapshot placement.Snapshot) ([]placement.Partition, error) { return pairIn(snapshot, left, right) })
			if err != nil {
				return "", err
			}
			if pair == nil {
				break
			}
			if err := ps.mergeStep(cmd, snapshot, pair[0], pair[1]); spare && status.Code(err) == codes.Aborted {
				spare = false
			} else if err != nil {
				return "", err
			}
		}
		if _, err := partitionIn(ps.snapshots.unloaded(), right); err == nil {
			return "", status.Errorf(codes.Aborted, "partitions %d and %d did not come to lie on the same nodes", left, right)
		}
		return fmt.Sprintf("partition %d has absorbed partition %d", left, right), nil
	})
}

// pairIn returns two neighbouring partitions, or nothing if the right one is gone.
func pairIn(snapshot placement.Snapshot, left, right keyspace.PartitionID) ([]placement.Partition, error) {
	l, err := partitionIn(snapshot, left)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(snapshot.Partitions, func(p placement.Partition) bool { return p.ID == right }) {
		return nil, nil
	}
	if pair := snapshot.Partitions[l:min(l+2, len(snapshot.Partitions))]; len(pair) == 2 && pair[1].ID == right && pair[0].Range.End == pair[1].Range.Start {
		return pair, nil
	}
	return nil, refusal("partition %d is not the right neighbour of partition %d", right, left)
}

// mergeStep takes the next step of a merge: it moves one replica, or merges if none has to move.
func (ps *Partitions) mergeStep(cmd *command, snapshot placement.Snapshot, left, right placement.Partition) error {
	if tenant, isolated := snapshot.IsolatedAt(right.Range.Start); isolated {
		return refusal("the edge of tenant %s, which is isolated, lies between partitions %d and %d; `kvctl tenant rejoin %[1]s` ends that", tenant, left.ID, right.ID)
	}
	for _, p := range []placement.Partition{left, right} {
		if len(p.Replicas) != liveVoters(snapshot, p, 0) || len(p.Replicas) != len(left.Replicas) {
			return refusal("a merge needs all replicas of both partitions up, and partition %d has one that is down or being replaced", p.ID)
		}
	}
	without := func(a, b placement.Partition) []keyspace.NodeID {
		return slices.DeleteFunc(a.Voters(), func(node keyspace.NodeID) bool { return slices.Contains(b.Voters(), node) })
	}
	if from, to := without(right, left), without(left, right); len(from) > 0 {
		if err := checkTarget(snapshot, to[0]); err != nil {
			return err
		}
		return cmd.execute(snapshot, right, placement.Step{Action: placement.MoveReplica, From: from[0], To: to[0]},
			"An operator asked to merge it into partition %s, so its replica on node %s moves to node %s.", left.ID, from[0], to[0])
	}
	if err := ps.constraints.remove(&peerpb.Constraint{Boundary: []byte(right.Range.Start)}); err != nil {
		return err
	}
	return cmd.execute(snapshot, left, placement.Step{Action: placement.Merge, Right: right.Descriptor}, "An operator asked it to absorb partition %s.", right.ID)
}

// discardSteps bounds the steps of a discard. It allows for leadership that moves back, or that the snapshot had wrong.
const discardSteps = 5

// Discard removes a replica that differs from a majority. This is an ordinary removal, so the
// leader refuses it unless a working majority remains, and the replica's id is never used again.
func (ps *Partitions) Discard(ctx context.Context, request *peerpb.DiscardRequest) error {
	compared, node := keyspace.DescriptorFrom(request.GetPartition()), keyspace.NodeID(request.GetNode())
	return ps.commands.run(ctx, func(*pb.Progress) {}, func(cmd *command) (string, error) {
		ps.events.emit(aboutNode("corrupt", node,
			"Its replica of partition %s differs from a majority at index %s. An operator asked for it to be removed and rebuilt from the others.", compared.ID, request.GetIndex()).By(cmd.actor))
		failure := refusal("the leadership of partition %d keeps returning to node %d", compared.ID, node)
		for attempt := range discardSteps {
			snapshot, p, err := cmd.reserveOne(compared.ID)
			if err != nil {
				return "", err
			}
			// After a change of replicas, the majority that agreed may be gone. After a split, part of the
			// difference lies in another partition.
			if p.Epoch != compared.Epoch {
				return "", refusal("partition %d has changed since its replicas were compared", p.ID)
			}
			step := placement.Step{Action: placement.RemoveReplica, From: node}
			if others := slices.DeleteFunc(p.Voters(), func(n keyspace.NodeID) bool { return n == node }); p.Leader == node && len(others) > 0 {
				step.Action, step.To = placement.MoveLeader, others[attempt%len(others)]
			}
			if err := cmd.execute(snapshot, p, step, "The replica differs from the others."); err != nil {
				failure = err
			} else if step.Action == placement.RemoveReplica {
				return "", nil
			}
		}
		return "", failure
	})
}
