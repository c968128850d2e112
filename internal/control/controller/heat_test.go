package controller_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestAHotRangeIsSplitAndMergedAgainButNotAnOperatorsSplit(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3, testcluster.Setting("hot-floor", "50"), testcluster.Setting("remedy.split", "observe"))
	c.Split("default", "m")
	tenant := c.Client().Tenant("default")
	stop := c.Repeat(8, 4*time.Millisecond, func(ctx context.Context, _, _ int) error {
		_, err := tenant.Put(ctx, fmt.Sprintf("hot/%03d", rand.IntN(1000)), []byte("v"))
		return err
	})
	c.AwaitEvent("observe", "Would split")
	if parts := c.Partitions(); len(parts) != 2 {
		t.Fatalf("while only observing, the partitions became %v", parts)
	}
	c.Set("remedy.split", "on")
	c.Eventually("an event tells of a split for heat", func() bool {
		return slices.ContainsFunc(c.Events(), func(e *pb.Event) bool { return e.GetAction() == "split" && e.GetDiagnosis() == "hot-range" })
	})
	c.AwaitEvent("outcome", "Afterwards")
	stop()

	c.Set("cool-down", "1s")
	c.Eventually("only the operator's boundary is left", func() bool {
		parts := c.Partitions()
		return len(parts) == 2 && string(parts[1].GetStart().GetKey()) == "m"
	})
	c.Verify()
}

func TestAViralKeyIsNamedSpreadOverAllNodesAndReleased(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 4, testcluster.Setting("hot-floor", "50"))
	stop := c.Repeat(8, 4*time.Millisecond, func(ctx context.Context, caller, _ int) error {
		_, err := pb.NewKVClient(c.Conn(caller%4)).Get(ctx, &pb.GetRequest{Tenant: "shop", Key: []byte("viral")})
		return err
	})
	c.Eventually("hot names the key with its remedy", func() bool {
		hot, _ := c.Admin().Hot(t.Context(), &pb.HotRequest{})
		if len(hot.GetKeys()) == 0 {
			return false
		}
		key := hot.GetKeys()[0]
		return key.GetTenant() == "shop" && string(key.GetKey()) == "viral" && key.GetHeat().GetDiagnosis() == "read-hot-key" && key.GetHeat().GetRemedy() == "spread-reads"
	})
	c.Eventually("every node answers reads", func() bool {
		return !slices.ContainsFunc(c.Status().GetNodes(), func(n *pb.NodeStatus) bool { return n.GetOpsPerS() < 10 })
	})
	c.AwaitEvent("spread-reads", "")
	stop()
	c.Eventually("hot lists the remedy with its end, though the load has stopped", func() bool {
		hot, _ := c.Admin().Hot(t.Context(), &pb.HotRequest{})
		return len(hot.GetKeys()) == 0 && slices.ContainsFunc(hot.GetRemedies(), func(r *pb.RemedyStatus) bool {
			return r.GetRemedy() == "spread-reads" && string(r.GetKey()) == "viral" && r.GetEndTime() != nil
		})
	})
	c.Set("cool-down", "1s")
	if event := c.AwaitEvent("release", ""); string(event.GetKey()) != "viral" {
		t.Errorf("the event is %v", event)
	}
}

func TestLeadersLeaveANodeWhoseLinksAreSlow(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	c.Split("default", "h")
	c.Split("default", "p")
	c.WaitHealthy()
	var slow int
	c.Eventually("a node other than the controller leads a partition", func() bool {
		for _, p := range c.Partitions() {
			if slow = c.Index(keyspace.NodeID(p.GetLeader())); slow >= 0 && slow != c.Controller() {
				return true
			}
		}
		return false
	})
	c.Delay(slow, (slow+1)%3, 60*time.Millisecond)
	c.Delay(slow, (slow+2)%3, 60*time.Millisecond)
	// A new delay breaks the links once, which may cost it the lead by itself. It is
	// then given one back, to even out the counts, before it is found to be slow.
	c.AwaitEvent("move-leader", fmt.Sprintf("Node %d's fastest link", c.ID(slow)))
	c.Eventually("it leads nothing", func() bool { return c.NodeStatus(c.ID(slow)).GetLeaders() == 0 })

	c.Split("default", "t")
	c.Split("default", "w")
	c.Eventually("the two others share the five partitions", func() bool {
		a, b := c.NodeStatus(c.ID((slow+1)%3)).GetLeaders(), c.NodeStatus(c.ID((slow+2)%3)).GetLeaders()
		return a+b == 5 && min(a, b) == 2
	})
}
