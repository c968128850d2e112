package control

import (
	"context"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// discardSteps allows for a lead that moves back, or that the picture had wrong.
const discardSteps = 5

// Discard implements peerpb.ControlServer.
func (a *Agent) Discard(ctx context.Context, request *peerpb.DiscardRequest) (*peerpb.DiscardResponse, error) {
	if _, err := a.config.Transport.Caller(ctx); err != nil {
		return nil, err
	}
	controller := a.Controller()
	if controller == nil {
		return nil, ErrNoController
	}
	return &peerpb.DiscardResponse{}, controller.discard(ctx, request)
}

// Diverged has the controller remove a replica that differs from a majority, wherever
// it runs. The planner then makes a new one from the others.
func (a *Agent) Diverged(ctx context.Context, request *peerpb.DiscardRequest) error {
	if controller := a.Controller(); controller != nil {
		return controller.discard(ctx, request)
	}
	remote, err := a.remoteController()
	if err != nil {
		return err
	}
	_, err = remote.Discard(ctx, request)
	return err
}

// discard is an ordinary removal, so the leader refuses it unless a working majority
// remains, and the replica's id is never used again.
func (c *Controller) discard(ctx context.Context, request *peerpb.DiscardRequest) error {
	compared, node := keyspace.DescriptorFrom(request.GetPartition()), keyspace.NodeID(request.GetNode())
	return c.carryOut(ctx, func(*pb.Progress) {}, func(o *order) (string, error) {
		c.tell(&pb.Event{Action: "corrupt", Subject: nodeSubject(node), Reason: fmt.Sprintf(
			"Its replica of partition %d differs from a majority at index %d, so it is removed and made anew from the others.", compared.ID, request.GetIndex())})
		failure := refusal("the lead of partition %d keeps returning to node %d", compared.ID, node)
		for attempt := range discardSteps {
			layout, p, err := o.holdOne(compared.ID)
			if err != nil {
				return "", err
			}
			// Any other set of replicas may lack the majority that agreed, and a split leaves part of the difference elsewhere.
			if p.Epoch != compared.Epoch {
				return "", refusal("partition %d has changed since its replicas were compared", p.ID)
			}
			step := placement.Step{Action: placement.RemoveReplica, From: node}
			if others := slices.DeleteFunc(p.Voters(), func(n keyspace.NodeID) bool { return n == node }); p.Leader == node && len(others) > 0 {
				step.Action, step.To = placement.MoveLeader, others[attempt%len(others)]
			}
			if err := o.take(layout, p, step, "The replica differs from the others."); err != nil {
				failure = err
			} else if step.Action == placement.RemoveReplica {
				return "", nil
			}
		}
		return "", failure
	})
}
