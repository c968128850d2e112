package controller

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/executor"
)

// snapshots combines the view, the reported load and the executor's steps into cluster snapshots.
// Its methods must not be called with view.mu held.
type snapshots struct {
	term     *term
	view     *view
	load     *hotspot.Collector
	ledger   *UsageLedger
	executor *executor.Executor
}

// unloaded returns a snapshot that has the steps in flight, but no load.
func (s *snapshots) unloaded() placement.Snapshot {
	running := s.executor.Running()
	s.view.mu.Lock()
	defer s.view.mu.Unlock()
	snapshot := s.view.snapshot(s.term.now())
	snapshot.Running = running
	return snapshot
}

// loaded returns a snapshot that has the load but no steps in flight, and the planner's policy.
func (s *snapshots) loaded() (placement.Snapshot, placement.Policy) {
	s.view.mu.Lock()
	snapshot, policy, directory := s.view.snapshot(s.term.now()), s.view.settings.Policy, s.view.directory.routes
	s.view.mu.Unlock()
	live := slicex.Count(snapshot.Nodes, func(n placement.Node) bool { return n.Liveness == placement.Live })
	scale := hotspot.Scale{Floor: policy.HotFloor, Directory: directory, LiveNodes: live}
	snapshot.Load, snapshot.Stored = s.load.View(snapshot.Now, scale), s.ledger.stored()
	return snapshot, policy
}

func nodeIn(snapshot placement.Snapshot, id keyspace.NodeID) (placement.Node, bool) {
	return slicex.Find(snapshot.Nodes, func(n placement.Node) bool { return n.ID == id })
}

// isLive reports whether a node is a member that is up.
func isLive(snapshot placement.Snapshot, id keyspace.NodeID) bool {
	node, member := nodeIn(snapshot, id)
	return member && node.Liveness == placement.Live
}

// liveVoters counts a partition's voters that are up, leaving out one node.
func liveVoters(snapshot placement.Snapshot, p placement.Partition, without keyspace.NodeID) int {
	return slicex.Count(p.Voters(), func(voter keyspace.NodeID) bool { return voter != without && isLive(snapshot, voter) })
}

// replicasOn counts a node's replicas, including those that steps in flight are about to add.
func replicasOn(snapshot placement.Snapshot, node keyspace.NodeID) int {
	return slicex.Count(snapshot.Partitions, func(p placement.Partition) bool {
		_, there := p.On(node)
		return there || slices.ContainsFunc(snapshot.Running, func(s placement.Step) bool { return s.Partition == p.ID && s.To == node })
	})
}

// usableNodes counts the nodes that can be given replicas, leaving out one node.
func usableNodes(snapshot placement.Snapshot, without keyspace.NodeID) int {
	return slicex.Count(snapshot.Nodes, func(n placement.Node) bool { return n.ID != without && n.Liveness == placement.Live && !n.Draining })
}

// partitionIn returns the index of a partition in a snapshot.
func partitionIn(snapshot placement.Snapshot, id keyspace.PartitionID) (int, error) {
	at := slices.IndexFunc(snapshot.Partitions, func(p placement.Partition) bool { return p.ID == id })
	if at < 0 {
		return 0, NoSuchPartition(id)
	}
	return at, nil
}

// covering returns the partitions that own a range between them.
func covering(snapshot placement.Snapshot, r keyspace.Range) ([]placement.Partition, error) {
	var owners []placement.Partition
	for _, p := range snapshot.Partitions {
		if !r.Empty() && p.Range.Contains(r.Start) {
			owners, r.Start = append(owners, p), p.Range.End
		}
	}
	if !r.Empty() {
		return nil, status.Errorf(codes.Unavailable, "no node has reported the partition that holds %s", r.Start)
	}
	return owners, nil
}

// checkTarget refuses a node that cannot be given anything.
func checkTarget(snapshot placement.Snapshot, id keyspace.NodeID) error {
	switch node, member := nodeIn(snapshot, id); {
	case !member:
		return noSuchNode(id)
	case node.Liveness != placement.Live:
		return refusal("node %d is down", id)
	case node.Draining:
		return refusal("node %d is draining", id)
	}
	return nil
}
