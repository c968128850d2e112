package control

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Each of these pins what it does before it does it: the other way round, a crash
// in between would let the planner undo it.

// Split starts a partition at an address, for good.
func (c *Controller) Split(ctx context.Context, at keyspace.Address, send func(*pb.Progress)) error {
	return c.carryOut(ctx, send, func(o *order) (string, error) {
		layout, held, err := o.hold(func(layout placement.Snapshot) ([]placement.Partition, error) {
			return covering(layout, keyspace.Range{Start: at, End: at.Next()})
		})
		if err != nil {
			return "", err
		}
		if err := o.pin(&peerpb.Pin{Boundary: []byte(at)}); err != nil {
			return "", err
		}
		p := held[0]
		if p.Range.Start == at {
			return fmt.Sprintf("partition %d already starts at %s; that boundary now stays", p.ID, at), nil
		}
		reason := fmt.Sprintf("An operator asked for a boundary at %s. It stays until an operator merges it away.", at)
		if err := o.take(layout, p, placement.Step{Action: placement.Split, SplitAt: []keyspace.Address{at}}, reason); err != nil {
			return "", err
		}
		if child, ok := (stepper{c: c}).Route(at); ok {
			return fmt.Sprintf("split partition %d; partition %d starts at %s", p.ID, child.ID, at), nil
		}
		return fmt.Sprintf("split partition %d at %s", p.ID, at), nil
	})
}

// Lead hands a partition's lead to one of its voters.
func (c *Controller) Lead(ctx context.Context, id keyspace.PartitionID, to keyspace.NodeID, send func(*pb.Progress)) error {
	return c.carryOut(ctx, send, func(o *order) (string, error) {
		layout, p, err := o.holdOne(id)
		if err != nil {
			return "", err
		}
		if err := checkTarget(layout, to); err != nil {
			return "", err
		}
		if !slices.Contains(p.Voters(), to) {
			return "", refusal("node %d has no replica of partition %d, which is on nodes %v; move one there first", to, id, p.Voters())
		}
		if err := o.pinPlacement(id); err != nil {
			return "", err
		}
		if p.Leader != to {
			reason := fmt.Sprintf("An operator asked for node %d to lead it. That stands for one cool-down.", to)
			err = o.take(layout, p, placement.Step{Action: placement.MoveLeader, From: p.Leader, To: to}, reason)
		}
		return fmt.Sprintf("node %d leads partition %d", to, id), err
	})
}

// Move moves one replica of a partition.
func (c *Controller) Move(ctx context.Context, id keyspace.PartitionID, from, to keyspace.NodeID, send func(*pb.Progress)) error {
	return c.carryOut(ctx, send, func(o *order) (string, error) {
		layout, p, err := o.holdOne(id)
		if err != nil {
			return "", err
		}
		_, atSource := p.On(from)
		atTarget := slices.Contains(p.Voters(), to)
		if _, member := nodeIn(layout, from); !member && !atSource {
			return "", noSuchNode(from)
		}
		switch err := checkTarget(layout, to); {
		case err != nil:
			return "", err
		case atSource && atTarget:
			return "", refusal("node %d already has a replica of partition %d, which is on nodes %v", to, id, p.Voters())
		case !atSource && !atTarget:
			return "", refusal("node %d has no replica of partition %d, which is on nodes %v", from, id, p.Voters())
		}
		if err := o.pinPlacement(id); err != nil {
			return "", err
		}
		if atSource {
			reason := fmt.Sprintf("An operator asked for its replica on node %d to move to node %d. That stands for one cool-down.", from, to)
			if err := o.take(layout, p, placement.Step{Action: placement.MoveReplica, From: from, To: to}, reason); err != nil {
				return "", err
			}
			err = o.pinPlacement(id) // the cool-down counts from the end of a long copy
		}
		return fmt.Sprintf("partition %d has a replica on node %d, and none on node %d", id, to, from), err
	})
}

// Merge has a partition absorb its right neighbour, which it first brings onto the
// same nodes. If that neighbour is no longer there, it is taken to be absorbed.
func (c *Controller) Merge(ctx context.Context, left, right keyspace.PartitionID, send func(*pb.Progress)) error {
	return c.carryOut(ctx, send, func(o *order) (string, error) {
		// One round for each replica that may have to move, one to merge, and one to
		// spare: the last controller's last change can land after this one has looked.
		spare := true
		for range ReplicasWanted + 2 {
			layout, pair, err := o.hold(func(layout placement.Snapshot) ([]placement.Partition, error) { return pairIn(layout, left, right) })
			if err != nil {
				return "", err
			}
			if pair == nil {
				break
			}
			if err := o.approach(layout, pair[0], pair[1]); spare && status.Code(err) == codes.Aborted {
				spare = false
			} else if err != nil {
				return "", err
			}
		}
		if _, err := partitionIn(o.layout(), right); err == nil {
			return "", status.Errorf(codes.Aborted, "partitions %d and %d did not come to lie on the same nodes", left, right)
		}
		return fmt.Sprintf("partition %d has absorbed partition %d", left, right), nil
	})
}

// pairIn returns nothing if the right one is gone.
func pairIn(layout placement.Snapshot, left, right keyspace.PartitionID) ([]placement.Partition, error) {
	l, err := partitionIn(layout, left)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(layout.Partitions, func(p placement.Partition) bool { return p.ID == right }) {
		return nil, nil
	}
	if pair := layout.Partitions[l:min(l+2, len(layout.Partitions))]; len(pair) == 2 && pair[1].ID == right && pair[0].Range.End == pair[1].Range.Start {
		return pair, nil
	}
	return nil, refusal("partition %d is not the right neighbour of partition %d", right, left)
}

// approach takes the next step of a merge.
func (o *order) approach(layout placement.Snapshot, left, right placement.Partition) error {
	if tenant, isolated := layout.IsolatedAt(right.Range.Start); isolated {
		return refusal("the edge of tenant %s, which is isolated, lies between partitions %d and %d; `kvctl tenant rejoin %[1]s` ends that", tenant, left.ID, right.ID)
	}
	for _, p := range []placement.Partition{left, right} {
		if len(p.Replicas) != liveVoters(layout, p, 0) || len(p.Replicas) != len(left.Replicas) {
			return refusal("a merge needs all replicas of both partitions up, and partition %d has one that is down or being replaced", p.ID)
		}
	}
	without := func(a, b placement.Partition) []keyspace.NodeID {
		return slices.DeleteFunc(a.Voters(), func(node keyspace.NodeID) bool { return slices.Contains(b.Voters(), node) })
	}
	if from, to := without(right, left), without(left, right); len(from) > 0 {
		if err := checkTarget(layout, to[0]); err != nil {
			return err
		}
		reason := fmt.Sprintf("An operator asked to merge it into partition %d, so its replica on node %d moves to node %d.", left.ID, from[0], to[0])
		return o.take(layout, right, placement.Step{Action: placement.MoveReplica, From: from[0], To: to[0]}, reason)
	}
	if err := o.unpin(&peerpb.Pin{Boundary: []byte(right.Range.Start)}); err != nil {
		return err
	}
	reason := fmt.Sprintf("An operator asked it to absorb partition %d.", right.ID)
	return o.take(layout, left, placement.Step{Action: placement.Merge, Right: right.Descriptor}, reason)
}
