package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// conditionProblems reports the live nodes' full and damaged disks, and the versions that those nodes
// refuse.
func conditionProblems(o *controller.Overview) (problems []string) {
	refused := map[keyspace.NodeID]string{}
	for _, node := range o.Nodes {
		if node.Liveness != placement.Live {
			continue
		}
		report := o.Reports[node.ID]
		condition := report.GetCondition()
		if condition.GetDiskFull() {
			problems = append(problems, fmt.Sprintf("the disk of node %d is nearly full (%s free, %s in reserve), so its partitions refuse writes that add data",
				node.ID, humanize.IBytes(report.GetDiskFreeBytes()), humanize.IBytes(condition.GetDiskReserveBytes())))
		}
		if former, found := slicex.Find(condition.GetFormerSelves(), func(former *peerpb.FormerSelf) bool {
			return metastore.Member(o.State, keyspace.NodeID(former.GetNode())) != nil
		}); found {
			problems = append(problems, fmt.Sprintf("the store of node %d was damaged (%s); it is being rebuilt as node %d", former.GetNode(), former.GetCause(), node.ID))
		}
		if cause := condition.GetQuarantine(); cause != "" {
			problems = append(problems, fmt.Sprintf("node %d has stopped replicas, because %s; it rejoins as a new node once the others can do without it. "+
				"If all nodes are up and this lasts, add a node and drain this one", node.ID, cause))
		}
		for _, former := range condition.GetFormerSelves() {
			if former.GetKeptIn() != "" {
				problems = append(problems, fmt.Sprintf("%s on node %d may hold acknowledged writes that the cluster has lost; read it with `kvd salvage`, and then move it away",
					former.GetKeptIn(), node.ID))
			}
		}
		for peer, build := range condition.GetRefused() {
			refused[keyspace.NodeID(peer)] = fmt.Sprintf("node %d runs kvd %s, which has no protocol in common with %s on node %d",
				peer, version.From(build), version.From(condition.GetBuild()), node.ID)
		}
	}
	for _, peer := range slices.Sorted(maps.Keys(refused)) {
		problems = append(problems, refused[peer])
	}
	return problems
}

// nodeProblems reports the problems of nodes, as describeNodes has described them.
func nodeProblems(o *controller.Overview, nodes []*pb.NodeStatus) (problems []string) {
	for i, node := range o.Nodes {
		switch described := nodes[i]; {
		case node.Liveness == placement.Down:
			problems = append(problems, fmt.Sprintf("node %d at %s is down", node.ID, described.GetAddress()))
		case node.Liveness == placement.Dead && (described.GetReplicas() > 0 || described.GetSystem()):
			problems = append(problems, fmt.Sprintf("node %d at %s is dead, and its replicas have not been replaced yet", node.ID, described.GetAddress()))
		}
	}
	return problems
}

// unhealthyPartitions returns the partitions that are short of live voters, and those that have no
// leader with a live majority. A partition may be in both lists.
func unhealthyPartitions(o *controller.Overview) (short, leaderless []keyspace.PartitionID) {
	possible := currentReplication(o.State).possible
	for _, p := range o.Partitions {
		voters := slicex.Count(p.Voters(), o.IsLive)
		if voters < possible {
			short = append(short, p.ID)
		}
		if !o.IsLive(p.Leader) || voters < p.Quorum() {
			leaderless = append(leaderless, p.ID)
		}
	}
	return short, leaderless
}

func partitionProblems(o *controller.Overview, short, leaderless []keyspace.PartitionID) (problems []string) {
	if len(leaderless) > 0 {
		problems = append(problems, "there is no leader for "+nameSome(leaderless))
	}
	if len(short) > 0 {
		problems = append(problems, "there are too few live replicas of "+nameSome(short))
	}
	directory := keyspace.Directory(slicex.Map(o.Partitions, func(p placement.Partition) keyspace.Route { return p.Route }))
	if gaps := directory.Gaps(keyspace.UserRange); len(gaps) > 0 {
		problems = append(problems, fmt.Sprintf("no partition is known for %s", gaps[0]))
	}
	return problems
}

func nameSome(ids []keyspace.PartitionID) string {
	const most = 5
	text := strings.Join(slicex.Map(ids[:min(len(ids), most)], func(id keyspace.PartitionID) string {
		if id == keyspace.SystemPartition {
			return "the system partition"
		}
		return fmt.Sprintf("partition %d", id)
	}), ", ")
	if len(ids) > most {
		text += fmt.Sprintf(" and %d more", len(ids)-most)
	}
	return text
}
