package sim

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Costs is the work that the controller has done since the start. The durations are real time, so
// they are the one thing here that the seed does not decide.
type Costs struct {
	Passes            int
	Planning, Merging time.Duration
	Reports           int
	ReportBytes       int
}

// Costs returns what the controller has had to do.
func (c *Cluster) Costs() Costs { return c.costs }

func stopwatch(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

type delivery struct {
	at     time.Duration
	node   keyspace.NodeID
	report *peerpb.LoadReport
}

// report collects a report from each node whose turn it is, and delivers the reports that are due
// to arrive.
func (c *Cluster) report() {
	for _, n := range c.nodes {
		if n.down || (c.elapsed+time.Duration(n.ID)*tick)%hotspot.ReportInterval != 0 {
			continue
		}
		report := n.detector.Report(c.now())
		c.costs.Reports++
		c.costs.ReportBytes += proto.Size(report)
		if c.random.Float64() >= c.config.ReportLoss {
			delay := time.Duration(c.random.Float64() * float64(c.config.ReportDelay))
			c.inTransit = append(c.inTransit, delivery{c.elapsed + delay, n.ID, report})
		}
	}
	c.inTransit = slices.DeleteFunc(c.inTransit, func(d delivery) bool {
		if d.at <= c.elapsed {
			c.collector.Add(c.now(), d.node, d.report)
		}
		return d.at <= c.elapsed
	})
}
