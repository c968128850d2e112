package admin

import (
	"testing"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

func TestAPartitionIsAHotRangeOnlyWhileItsLeaderStandsOut(t *testing.T) {
	for leaderReads, want := range map[float64]hotspot.Diagnosis{1000: "", 1200: "", 3000: hotspot.HotRange} {
		o := &controller.Overview{Snapshot: placement.Snapshot{
			Nodes: []placement.Node{{ID: 1}, {ID: 2}, {ID: 3}, {ID: 4, Draining: true}},
			Load:  &hotspot.View{Nodes: map[keyspace.NodeID]hotspot.Traffic{1: {Reads: leaderReads}, 2: {Reads: 1000}, 3: {Reads: 1000}}},
		}}
		var p placement.Partition
		p.Leader = 1
		if got := partitionHeat(o, p, hotspot.PartitionLoad{Diagnosis: hotspot.HotRange}).GetDiagnosis(); got != string(want) {
			t.Errorf("with %v reads at its leader, it is %q; want %q", leaderReads, got, want)
		}
	}
}

func TestAKeyThatWouldBeShownWithNoTrafficIsLeftOut(t *testing.T) {
	for traffic, want := range map[hotspot.Traffic]bool{{Reads: 0.3, Writes: 0.3}: false, {Writes: 1}: true} {
		if hasTraffic(hotspot.KeyLoad{Load: hotspot.Load{Traffic: traffic}}) != want {
			t.Errorf("%+v is listed: %t", traffic, !want)
		}
	}
}
