package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// statusTimeout is short, because operators ask for the status when things are broken.
const statusTimeout = 2 * time.Second

// Status implements pb.AdminServer.
func (s *Server) Status(ctx context.Context, request *pb.StatusRequest) (*pb.StatusResponse, error) {
	var response *pb.StatusResponse
	err := s.forwarder.atController(ctx, statusTimeout, func(c *controller.Controller) error {
		overview, err := c.Overview(ctx)
		if err == nil {
			response = describeCluster(overview)
			response.Problems = append(response.Problems, s.config.Checker.Problems()...)
			response.Healthy = len(response.Problems) == 0
		}
		return err
	}, func(ctx context.Context, admin pb.AdminClient) (err error) {
		response, err = admin.Status(ctx, request)
		return err
	})
	if status.Code(err) == codes.Unavailable && !s.forwarder.fromMember(ctx) {
		response, err = describeCluster(s.config.Agent.Overview()), nil
		problem := fmt.Sprintf("there is no controller, because node %d cannot reach a majority of the system partition; this is that node's own view", s.config.Node)
		response.Healthy, response.Problems = false, slices.Insert(response.Problems, 0, problem)
	}
	if err != nil {
		return nil, err
	}
	response.ClusterId = string(s.config.Cluster)
	response.ActiveVersion = uint32(version.Stored(response.ActiveVersion)) // a controller of the first protocol leaves it out
	return response, nil
}

func describeCluster(o *controller.Overview) *pb.StatusResponse {
	nodes := describeNodes(o)
	short, leaderless := unhealthyPartitions(o)
	response := &pb.StatusResponse{
		Controller: uint64(o.Controller), Nodes: nodes, UnderReplicated: uint32(len(short)), Unavailable: uint32(len(leaderless)),
		ActiveVersion: uint32(metastore.ActiveVersion(o.State)), UpgradeWaitsFor: o.UpgradeWaitsFor(), Incarnation: o.State.GetIncarnation(),
		Problems: slices.Concat(conditionProblems(o), clockProblems(o), nodeProblems(o, nodes), partitionProblems(o, short, leaderless), majorityProblems(o)),
	}
	response.Healthy = len(response.Problems) == 0
	replicas := currentReplication(o.State)
	response.Replicas, response.NodeShortage = uint32(replicas.wanted), replicas.shortage()
	response.Partitions = uint32(slicex.Count(o.Partitions, holdsUserData))
	for _, step := range o.Running {
		response.Steps = append(response.Steps, fmt.Sprintf("%s of %s: %s", step.Action, step.Subject(), reason.Plain(step.Reason)))
	}
	return response
}

// describeNodes returns the status of each node, in the order of o.Nodes.
func describeNodes(o *controller.Overview) []*pb.NodeStatus {
	nodes, byID := make([]*pb.NodeStatus, len(o.Nodes)), map[keyspace.NodeID]*pb.NodeStatus{}
	for i, node := range o.Nodes {
		report := o.Reports[node.ID]
		build := report.GetCondition().GetBuild()
		nodes[i] = &pb.NodeStatus{
			Id: uint64(node.ID), Address: metastore.Member(o.State, node.ID).GetAddress(), Zone: node.Zone, OpsPerS: o.Load.Nodes[node.ID].Served(),
			DiskTotalBytes: report.GetDiskTotalBytes(), DiskFreeBytes: report.GetDiskFreeBytes(), Counters: report.GetCounters(),
			Version: build.GetVersion(), OldestProtocol: build.GetOldestProtocol(), NewestProtocol: build.GetNewestProtocol(), DiskFull: report.GetCondition().GetDiskFull(),
		}
		if nodes[i].Security = report.GetAccess().GetSecurity(); report != nil {
			nodes[i].StartTime = timestamppb.New(time.Unix(0, report.GetStartTime()))
		}
		byID[node.ID] = nodes[i]
	}
	for _, p := range o.Partitions {
		for _, replica := range p.Replicas {
			switch node := byID[replica.Node]; {
			case node == nil:
			case p.ID == keyspace.SystemPartition:
				node.System = true
			default:
				node.Replicas, node.Bytes = node.Replicas+1, node.Bytes+uint64(p.SizeBytes)
				if p.Leader == replica.Node {
					node.Leaders++
				}
			}
		}
	}
	for i, node := range o.Nodes {
		if nodes[i].State = stateOf(node, nodes[i].GetReplicas() == 0 && !nodes[i].GetSystem()); node.Liveness != placement.Live {
			nodes[i].Leaders = 0
		}
	}
	return nodes
}

func stateOf(node placement.Node, empty bool) string {
	switch {
	case node.Liveness == placement.Dead:
		return "dead"
	case node.Liveness == placement.Down:
		return "down"
	case node.Draining && empty:
		return "drained"
	case node.Draining:
		return "draining"
	}
	return "live"
}
