//go:build system

package sim

import (
	"testing"

	"github.com/heatsink-kv/heatsink/placement"
)

func TestLongThirtyNodes(t *testing.T) {
	const nodes, grain = 30, 3
	s := tell(t, Config{Nodes: nodes, Partitions: 4 * nodes, Zones: []string{"a", "b", "c"}, DataBytes: int64(nodes) << 24})
	rate := 1000 * float64(nodes)
	s.Load = []Stream{
		{Rate: rate, Pick: everywhere, Writes: 0.1, Grain: grain},
		{Rate: 8000, Pick: Uniform(Keys/3, Keys/3+1000), Writes: 0.1, Grain: grain},
		{Rate: 20_000, Pick: one(viralKey), Grain: grain},
	}
	s.run("a hot range and a hot key beside even load", 100*second)
	s.still("the same", 20*second)
	s.wantEven(1.15)
	s.wantHealthy()
}

// To keep this quick, most of the cluster is idle.
func TestLongThousandNodes(t *testing.T) {
	s := tell(t, Config{Nodes: 1000, Partitions: 2000, Zones: []string{"a", "b", "c"}})
	s.DeadAfter = second
	s.kill(500)
	s.Load = []Stream{{Rate: 12_000, Pick: Uniform(Keys/3, Keys/3+10_000)}, {Rate: 5000, Pick: one(viralKey)}}
	events := s.run("a hot range, a hot key and a dead node", 40*second)
	s.still("the same", 8*second)
	s.wantHealthy()
	if count(events, placement.SpreadReads) != 1 {
		t.Error("want spread-reads for the hot key alone")
	}
	for _, n := range s.nodes {
		if rate := n.answered / 8; rate > 1.1*float64(s.Policy.HotFloor) {
			t.Errorf("node %d answers %.0f a second", n.ID, rate)
		}
	}
}
