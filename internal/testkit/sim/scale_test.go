package sim

import (
	"fmt"
	"testing"
	"time"
)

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
