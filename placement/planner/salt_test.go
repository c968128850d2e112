package planner

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

func TestCounterThatIsTheWholeLoadGetsAStripeOnEveryNodeJustAfterItsRateFell(t *testing.T) {
	likes := keyspace.Encode("shop", 0, []byte("likes"))
	planner, policy, snapshot := New(), placement.DefaultPolicy(), newSnapshot(4, 1, 2, 3)
	policy.SaltFloor = 100
	var collector hotspot.Collector
	for pass := range 40 {
		adds := &peerpb.Traffic{Writes: 30_000, Adds: 30_000}
		if pass >= 8 {
			snapshot.Funnelled = []keyspace.Address{likes}
		}
		if pass >= 15 {
			adds = &peerpb.Traffic{Writes: 5000, Adds: 5000, Summed: 4000}
		}
		snapshot.Now = snapshot.Now.Add(250 * time.Millisecond)
		collector.Add(snapshot.Now, 1, &peerpb.LoadReport{
			Total: &peerpb.Usage{Recent: adds}, Keys: []*peerpb.Usage{{Name: []byte(likes), Recent: adds}},
			Partitions: []*peerpb.PartitionUsage{{Partition: uint64(keyspace.FirstPartition), Recent: adds}},
		})
		snapshot.Load = collector.View(snapshot.Now, hotspot.Scale{LiveNodes: 4, Floor: policy.HotFloor})
		for _, step := range planner.Plan(snapshot, policy).Steps {
			if step.Action == placement.Salt {
				if step.Lanes != 4 || pass < 15 {
					t.Errorf("after %s: %s", time.Duration(pass)*250*time.Millisecond, reason.Plain(step.Reason))
				}
				return
			}
		}
	}
	t.Errorf("it was not salted: %s", planner.Explain(likes))
}
