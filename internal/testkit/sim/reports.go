package sim

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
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

func (c *Cluster) takeSnapshot() placement.Snapshot {
	snapshot := placement.Snapshot{
		Now: c.now(), Replicas: c.Replicas, SpreadKeys: slices.Clone(c.spreadKeys), SpreadRanges: slices.Clone(c.spreadRanges), Funnelled: slices.Clone(c.funnelled),
		Partitions: make([]placement.Partition, 0, len(c.partitions)+1), Tenancies: slices.Clone(c.tenancies), Stored: c.Stored,
	}
	usedBytes := make([]uint64, len(c.nodes)+1)
	directory := make(keyspace.Directory, 0, len(c.partitions)+1)
	for _, p := range c.all() {
		described := p.Partition
		described.Salts = c.saltsIn(p)
		if described.SizeBytes > c.Policy.SplitBytes && p.to-p.from > 1 {
			described.Middle = ((p.from + p.to) / 2).address()
		}
		for _, r := range p.Replicas {
			usedBytes[r.Node] += uint64(p.SizeBytes)
		}
		snapshot.Partitions, directory = append(snapshot.Partitions, described), append(directory, p.Route)
	}
	scale := hotspot.Scale{Floor: c.Policy.HotFloor, Directory: directory}
	for _, n := range c.nodes {
		described := placement.Node{
			ID: n.ID, Zone: n.Zone, Draining: n.Draining, RoundTrip: n.RoundTrip, CPUWait: n.CPUWait,
			DiskBytes: n.DiskBytes, FreeBytes: n.DiskBytes - min(n.DiskBytes, usedBytes[n.ID]),
		}
		switch {
		case !n.down:
			scale.LiveNodes++
		case c.elapsed-n.downAt < c.DeadAfter:
			described.Liveness = placement.Down
		default:
			described.Liveness = placement.Dead
		}
		snapshot.Nodes = append(snapshot.Nodes, described)
	}
	for _, j := range c.running {
		snapshot.Running = append(snapshot.Running, j.step)
	}
	c.costs.Merging += stopwatch(func() { snapshot.Load = c.collector.View(c.now(), scale) })
	return snapshot
}
