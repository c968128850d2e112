package model

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// twoPartitions returns four nodes, and two partitions on the first three that node 1 leads.
func twoPartitions() placement.Snapshot {
	snapshot := placement.Snapshot{Now: time.Unix(1e9, 0), Nodes: []placement.Node{{ID: 1}, {ID: 2}, {ID: 3}, {ID: 4}}}
	for i, r := range []keyspace.Range{{Start: "a", End: "m"}, {Start: "m", End: "z"}} {
		snapshot.Partitions = append(snapshot.Partitions, placement.Partition{Route: keyspace.Route{Leader: 1, Descriptor: keyspace.Descriptor{
			ID: keyspace.FirstPartition + keyspace.PartitionID(i), Range: r, Replicas: []keyspace.Replica{{Node: 1}, {Node: 2}, {Node: 3}},
		}}})
	}
	return snapshot
}

func TestAPlannedOrRunningMoveShowsInTheModelAndCountsAgainstTheLimits(t *testing.T) {
	history, snapshot, policy := NewHistory(), twoPartitions(), placement.DefaultPolicy()
	policy.MaxCopies = 1
	check := func(when string, c *Cluster, plan *Plan) {
		t.Helper()
		moved, other, from, to := c.Owner("a"), c.Owner("m"), c.Node(1), c.Node(4)
		if moved.IsFree() || moved.IsOn(from) || moved.Leader() != to || from.Replicas() != 1 || from.Leaders() != 1 || to.Replicas() != 1 || to.Leaders() != 1 {
			t.Errorf("%s: the model does not show the move: from %+v, to %+v", when, from, to)
		}
		want := reason.StepWaits{Action: "move-replica", Because: reason.NodesCopying}
		if plan.Start(other, ReplicaMove(other, from, to).Step(), nil) || other.Note() != want || !other.IsOn(from) {
			t.Errorf("%s: a second copy was not refused, or has the note %v", when, other.Note())
		}
	}

	c, plan := history.Begin(snapshot, policy)
	if !plan.Start(c.Owner("a"), ReplicaMove(c.Owner("a"), c.Node(1), c.Node(4)).Step(), reason.Verbatim("To test.")) {
		t.Fatal("the first move was refused")
	}
	check("planned", c, plan)

	snapshot.Running = plan.Result().Steps
	c, plan = history.Begin(snapshot, policy)
	check("running", c, plan)
}
