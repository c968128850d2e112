package controller_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func isEmpty(node *pb.NodeStatus) bool { return node.GetReplicas() == 0 && !node.GetSystem() }

func TestADeadControllerIsReplacedUnderLoadAndMayReturn(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 4, testcluster.Setting("dead-after", "2s"))
	c.Split("default", "m")
	ledger, victim := c.StartLedger(), c.Controller()
	c.Crash(victim)
	c.Eventually("it is dead and has been replaced", func() bool {
		node := c.NodeStatus(c.ID(victim))
		return node.GetState() == "dead" && isEmpty(node)
	})
	c.WaitHealthy()
	ledger.Check()

	c.Set("dead-after", "default")
	c.Restart(victim)
	c.Eventually("it holds replicas again", func() bool { return !isEmpty(c.NodeStatus(c.ID(victim))) })
	c.Verify()
}

func TestADrainedControllerEndsEmptyAndIsRemoved(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 4)
	c.Split("default", "m")
	ledger, victim := c.StartLedger(), c.Controller()
	id := c.ID(victim)
	progress, err := testcluster.Collect(c.AdminAt(victim).DrainNode(t.Context(), &pb.DrainNodeRequest{Node: uint64(id)}))
	must(t, err)
	if node := c.NodeStatus(id); node.GetState() != "drained" || !isEmpty(node) || len(progress) < 2 {
		t.Fatalf("after %v the node is %v", progress, node)
	}
	c.Eventually("its replicas are deleted", func() bool { return c.Node(victim).Replicas() == 0 })

	must(t, testcluster.Finish(c.AdminAt(victim).RemoveNode(t.Context(), &pb.RemoveNodeRequest{Node: uint64(id)})))
	c.Eventually("it stops", func() bool { return c.Node(victim).Err() != nil })
	c.WaitHealthy()
	ledger.Check()
	c.Verify()
}

func TestANewControllerFinishesAMoveFromAnyStage(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 5)
	ledger := c.StartLedger()
	for _, point := range []string{"step/recorded", "step/learner-added", "step/promoted"} {
		controller, from, to := prepareMove(t, c)
		crash := c.CrashAt(point, controller)
		// The caller's node goes down with the controller, so only the record is left.
		_ = testcluster.Finish(c.AdminAt(controller).MovePartition(t.Context(), &pb.MovePartitionRequest{Partition: 2, From: from, To: to}))
		crash.Wait()
		c.Restart(controller)
		c.Eventually("the move is finished after a crash at "+point, func() bool {
			replicas := c.Partitions()[0].GetReplicas()
			return slices.Contains(replicas, to) && !slices.Contains(replicas, from)
		})
	}
	c.AwaitEvent("controller", "resumes 1 step")
	ledger.Check()
	c.Verify()
}

// prepareMove pins both partitions, so that the next step is the test's own. It
// returns a move of the data partition that is not onto the controller's node.
func prepareMove(t *testing.T, c *testcluster.Cluster) (controller int, from, to uint64) {
	t.Helper()
	c.Eventually("both partitions are pinned", func() bool {
		c.WaitHealthy()
		lead := func(partition, node uint64) bool {
			return testcluster.Finish(c.Admin().LeadPartition(t.Context(), &pb.LeadPartitionRequest{Partition: partition, Node: node})) == nil
		}
		return lead(1, c.Status().GetController()) && lead(2, c.Partitions()[0].GetLeader())
	})
	controller, p := c.Controller(), c.Partitions()[0]
	for i := range c.Size() {
		if id := uint64(c.ID(i)); i != controller && !slices.Contains(p.GetReplicas(), id) {
			to = id
		}
	}
	return controller, p.GetLeader(), to
}

func TestAMoveWhoseTargetDiesIsUndone(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 5)
	_, from, to := prepareMove(t, c)
	before, target := c.Partitions()[0].GetReplicas(), c.Index(keyspace.NodeID(to))
	c.CrashAt("snapshot/before-install", target)
	err := testcluster.Finish(c.AdminAt(c.Controller()).MovePartition(t.Context(), &pb.MovePartitionRequest{Partition: 2, From: from, To: to}))
	if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("node %d is down", to)) {
		t.Fatalf("the move ended with error %v", err)
	}
	c.AwaitEvent("give-up", "is down")
	c.Eventually("the learner is removed", func() bool { return len(c.Partitions()[0].GetLearners()) == 0 })
	if after := c.Partitions()[0].GetReplicas(); !slices.Equal(after, before) {
		t.Errorf("the replicas were on %v and are on %v", before, after)
	}
}

func TestPinsAndDrainingOutliveTheController(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 4)
	c.Split("default", "m")
	controller := c.Controller()
	drained := uint64(c.ID((controller + 1) % 4))
	must(t, testcluster.Finish(c.Admin().DrainNode(t.Context(), &pb.DrainNodeRequest{Node: drained})))
	c.Crash(c.Controller())
	for i := range c.Size() {
		c.Restart(i)
	}
	c.WaitHealthy()
	if state := c.NodeStatus(keyspace.NodeID(drained)).GetState(); state != "drained" {
		t.Errorf("under a new controller the node is %s", state)
	}
	c.Eventually("explain says why the boundary stays", func() bool {
		explained, _ := c.Admin().Explain(t.Context(), &pb.ExplainRequest{Key: []byte("z")})
		return strings.Contains(strings.Join(explained.GetReasons(), " "), "an operator split them")
	})

	must(t, testcluster.Finish(c.Admin().DrainNode(t.Context(), &pb.DrainNodeRequest{Node: drained, Cancel: true})))
	c.Eventually("it holds replicas again", func() bool { return !isEmpty(c.NodeStatus(keyspace.NodeID(drained))) })
}

func TestReplicasGoToDifferentZones(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 5, testcluster.Zones("a", "a", "a", "b", "c"))
	c.Eventually("both partitions are in zones b and c", func() bool {
		b, z := c.NodeStatus(c.ID(3)), c.NodeStatus(c.ID(4))
		return b.GetZone() == "b" && b.GetSystem() && b.GetReplicas() == 1 && z.GetSystem() && z.GetReplicas() == 1
	})
}

func TestABulkLoadStaysInBoundedPartitionsWhileANodeJoins(t *testing.T) {
	t.Parallel()
	const (
		splitBytes = 512 << 10
		writers    = 8
		rounds     = 64
	)
	c := testcluster.Start(t, 3, testcluster.Setting("split-size", "512KiB"), testcluster.Setting("log-limit", "256KiB"))
	bulk, value := c.Client().Tenant("bulk"), make([]byte, 8<<10)
	stop := c.Repeat(writers, time.Millisecond, func(ctx context.Context, writer, round int) error {
		_, err := bulk.Put(ctx, fmt.Sprintf("%06d-%d", round%rounds, writer), value)
		return err
	})
	joined := c.Add()
	c.Eventually("all is loaded, in small partitions, and the new node has some", func() bool {
		var keys, largest uint64
		for _, p := range c.Partitions() {
			keys, largest = keys+p.GetKeys(), max(largest, p.GetBytes())
		}
		if keys >= writers*rounds {
			stop()
		}
		return keys == writers*rounds && largest <= splitBytes && c.NodeStatus(c.ID(joined)).GetReplicas() > 0
	})
	for _, event := range c.Events() {
		if event.GetAction() == "node-dead" {
			t.Errorf("during the load: %v", event)
		}
	}
	c.Verify()
}
