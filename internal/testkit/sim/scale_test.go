package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
)

// To keep this quick, most of the cluster is idle.
func TestThousandNodes(t *testing.T) {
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

// BenchmarkController measures what a controller does in a cluster with a hundred
// partitions a node, all under load, while it has a hot range to share out, a node
// to drain and one to fill.
func BenchmarkController(b *testing.B) {
	for _, nodes := range []int{3, 10, 100, 1000} {
		b.Run(fmt.Sprint(nodes, "_nodes"), func(b *testing.B) {
			c := New(Config{Nodes: nodes, Partitions: 100 * nodes, Zones: []string{"a", "b", "c"}})
			c.Load = []Stream{
				{Rate: 10_000 * float64(nodes), Pick: everywhere, Writes: 0.2, Grain: 10},
				{Rate: 50_000, Pick: Uniform(Keys/3, Keys/3+300), Grain: 10},
			}
			run := func(d time.Duration) {
				if _, err := c.Run(d); err != nil {
					b.Fatal(err)
				}
			}
			run(2 * second)
			c.AddNode()
			c.Node(1).Draining = true
			c.costs = Costs{}
			began := c.elapsed
			for b.Loop() {
				run(second)
			}
			costs := c.Costs()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(costs.Planning.Seconds()*1000/float64(costs.Passes), "ms/plan")
			b.ReportMetric(costs.Merging.Seconds()*1000/float64(costs.Passes), "ms/merge")
			b.ReportMetric(float64(costs.ReportBytes)/float64(costs.Reports), "bytes/report")
			b.ReportMetric(float64(costs.ReportBytes)/(c.elapsed-began).Seconds()/1e6, "MB/s")
		})
	}
}
