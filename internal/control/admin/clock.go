package admin

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// ResetClock implements pb.AdminServer.
func (s *Server) ResetClock(ctx context.Context, request *pb.ResetClockRequest) (*pb.ResetClockResponse, error) {
	if err := requireVersion(ctx, s, version.RenewedRequests, "resetting the clock"); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.ResetClock, func(c *controller.Controller) (*pb.ResetClockResponse, error) {
		now, step, err := c.ResetClock(ctx)
		return &pb.ResetClockResponse{Time: timestamppb.New(now), Step: durationpb.New(step)}, err
	})
}

// requireVersion refuses a call that needs a protocol which is not active yet.
func requireVersion(ctx context.Context, s *Server, needed version.Protocol, what string) error {
	state := s.config.Agent.State()
	if metastore.ActiveVersion(state) >= needed {
		return nil
	}
	cluster, err := s.Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return err
	}
	return controller.RequireVersion(cluster, state, needed, what)
}

// clockProblems reports a cluster time that is too far from the wall clocks to correct itself.
func clockProblems(o *controller.Overview) []string {
	const remedy = "if the wall clocks are right, run `kvctl clock reset`"
	for _, node := range o.Nodes {
		condition := o.Reports[node.ID].GetCondition().GetClock()
		ahead, replicas := time.Duration(condition.GetAheadOfMajority()).Round(time.Second), time.Duration(condition.GetReplicasAhead()).Round(time.Second)
		switch {
		case node.Liveness != placement.Live:
		case ahead > clock.MaxSkew:
			return []string{fmt.Sprintf("the cluster's time is %s ahead of most nodes' wall clocks; %s", ahead, remedy)}
		case -ahead > clock.MaxSkew:
			return []string{fmt.Sprintf("the cluster's time is %s behind most nodes' wall clocks; %s", -ahead, remedy)}
		case replicas > clock.MaxSkew:
			return []string{fmt.Sprintf("the time of a partition on node %d is %s ahead of the cluster's, so its keys do not expire when they should; %s", node.ID, replicas, remedy)}
		}
	}
	return nil
}
