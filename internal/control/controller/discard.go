package controller

import (
	"context"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// discardSteps bounds the steps of a discard. It allows for leadership that moves back, or that the snapshot had wrong.
const discardSteps = 5

// Discard removes a replica that differs from a majority. This is an ordinary removal, so the
// leader refuses it unless a working majority remains, and the replica's id is never used again.
func (ps *Partitions) Discard(ctx context.Context, request *peerpb.DiscardRequest) error {
	compared, node := keyspace.DescriptorFrom(request.GetPartition()), keyspace.NodeID(request.GetNode())
	return ps.commands.run(ctx, func(*pb.Progress) {}, func(cmd *command) (string, error) {
		ps.events.emit(aboutNode("corrupt", node,
			"Its replica of partition %s differs from a majority at index %s. An operator asked for it to be removed and rebuilt from the others.", compared.ID, request.GetIndex()))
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
