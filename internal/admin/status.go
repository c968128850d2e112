package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/system"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// statusPatience is short: status is what people ask for when things are broken.
const statusPatience = 2 * time.Second

// Status implements pb.AdminServer.
func (s *Server) Status(ctx context.Context, request *pb.StatusRequest) (*pb.StatusResponse, error) {
	var response *pb.StatusResponse
	err := s.atController(ctx, statusPatience, func(c *control.Controller) error {
		overview, err := c.Overview(ctx)
		if err == nil {
			response = describeCluster(overview)
		}
		return err
	}, func(ctx context.Context, admin pb.AdminClient) (err error) {
		response, err = admin.Status(ctx, request)
		return err
	})
	if _, stranger := s.config.Transport.Caller(ctx); status.Code(err) == codes.Unavailable && stranger != nil {
		response, err = describeCluster(s.config.Agent.Overview()), nil
		problem := fmt.Sprintf("there is no controller, because node %d cannot reach a majority of the system partition; this is that node's own view", s.config.Node)
		response.Healthy, response.Problems = false, slices.Insert(response.Problems, 0, problem)
	}
	if err != nil {
		return nil, err
	}
	response.ClusterId = string(s.config.Cluster)
	return response, nil
}

func describeCluster(o *control.Overview) *pb.StatusResponse {
	response := &pb.StatusResponse{Controller: uint64(o.Controller), Nodes: describeNodes(o), Problems: conditionProblems(o)}
	problem := func(format string, args ...any) {
		response.Problems = append(response.Problems, fmt.Sprintf(format, args...))
	}
	live, staying := map[keyspace.NodeID]bool{}, 0
	for i, node := range o.Nodes {
		member, described := system.Member(o.State, node.ID), response.Nodes[i]
		if live[node.ID] = node.Liveness == placement.Live; !member.GetRemoving() && member.GetReplacedBy() == 0 {
			staying++
		}
		if node.Liveness == placement.Down {
			problem("node %d at %s is down", node.ID, member.GetAddress())
		} else if node.Liveness == placement.Dead && (described.GetReplicas() > 0 || described.GetSystem()) {
			problem("node %d at %s is dead, and its replicas have not been replaced yet", node.ID, member.GetAddress())
		}
	}

	var short, leaderless []keyspace.PartitionID
	directory := make(keyspace.Directory, len(o.Partitions))
	for i, p := range o.Partitions {
		directory[i] = p.Route
		voters := len(slices.DeleteFunc(p.Voters(), func(node keyspace.NodeID) bool { return !live[node] }))
		if voters < min(staying, control.ReplicasWanted) {
			short = append(short, p.ID)
		}
		if !live[p.Leader] || voters < p.Quorum() {
			leaderless = append(leaderless, p.ID)
		}
		if p.ID != keyspace.SystemPartition {
			response.Partitions++
		}
	}
	if response.Unavailable = uint32(len(leaderless)); len(leaderless) > 0 {
		problem("there is no leader for %s", nameSome(leaderless))
	}
	if response.UnderReplicated = uint32(len(short)); len(short) > 0 {
		problem("there are too few live replicas of %s", nameSome(short))
	}
	if gaps := directory.Gaps(keyspace.UserRange); len(gaps) > 0 {
		problem("no partition is known for %s", gaps[0])
	}
	for _, step := range o.Running {
		response.Steps = append(response.Steps, fmt.Sprintf("%s of %s: %s", step.Action, step.Subject(), step.Reason))
	}
	response.Healthy = len(response.Problems) == 0
	return response
}

func nameSome(ids []keyspace.PartitionID) string {
	const most = 5
	text := ""
	for i, id := range ids[:min(len(ids), most)] {
		if i > 0 {
			text += ", "
		}
		if id == keyspace.SystemPartition {
			text += "the system partition"
		} else {
			text += fmt.Sprintf("partition %d", id)
		}
	}
	if len(ids) > most {
		text += fmt.Sprintf(" and %d more", len(ids)-most)
	}
	return text
}

// describeNodes keeps the order of o.Nodes.
func describeNodes(o *control.Overview) []*pb.NodeStatus {
	nodes, byID := make([]*pb.NodeStatus, len(o.Nodes)), map[keyspace.NodeID]*pb.NodeStatus{}
	for i, node := range o.Nodes {
		report := o.Reports[node.ID]
		build := report.GetCondition().GetBuild()
		nodes[i] = &pb.NodeStatus{
			Id: uint64(node.ID), Address: system.Member(o.State, node.ID).GetAddress(), Zone: node.Zone, OpsPerS: o.Load.Nodes[node.ID].Served(),
			DiskTotalBytes: report.GetDiskTotalBytes(), DiskFreeBytes: report.GetDiskFreeBytes(), Counters: report.GetCounters(),
			Version: build.GetVersion(), OldestProtocol: build.GetOldestProtocol(), NewestProtocol: build.GetNewestProtocol(), DiskFull: report.GetCondition().GetDiskFull(),
		}
		if report != nil {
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
