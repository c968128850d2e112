package sim

import (
	"slices"
	"sort"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

// Node is a simulated node. Its exported fields may be changed between runs.
type Node struct {
	ID        keyspace.NodeID
	Zone      string
	Draining  bool
	DiskBytes uint64
	RoundTrip time.Duration
	CPUWait   time.Duration

	detector        *hotspot.Detector
	down            bool
	downAt          time.Duration
	answered, spent float64 // in the present Run
	spentInTick     float64
}

type partition struct {
	placement.Partition
	from, to Key
}

// AddNode lets an empty node join.
func (c *Cluster) AddNode() *Node {
	n := &Node{ID: keyspace.NodeID(len(c.nodes) + 1), RoundTrip: time.Millisecond, detector: hotspot.NewDetector(c.random.Uint64())}
	if zones := c.config.Zones; len(zones) > 0 {
		n.Zone = zones[len(c.nodes)%len(zones)]
	}
	c.nodes = append(c.nodes, n)
	return n
}

// Node returns a node by its id, which counts from 1.
func (c *Cluster) Node(id keyspace.NodeID) *Node { return c.nodes[id-1] }

// kill stops a node.
func (c *Cluster) kill(id keyspace.NodeID) { c.Node(id).down, c.Node(id).downAt = true, c.elapsed }

// restart brings a node back with its disk.
func (c *Cluster) restart(id keyspace.NodeID) {
	c.Node(id).down, c.Node(id).detector = false, hotspot.NewDetector(c.random.Uint64())
}

func (c *Cluster) layOut() {
	c.system = c.newPartition(keyspace.SystemRange, 0)
	count := max(c.config.Partitions, 1)
	for i := range count {
		from, to := Keys*Key(i)/Key(count), Keys*Key(i+1)/Key(count)
		p := c.newPartition(keyspace.Range{Start: from.bound(), End: to.bound()}, i)
		p.from, p.to, p.SizeBytes, p.OperatorSplit = from, to, c.config.DataBytes/int64(count), i > 0
		c.partitions = append(c.partitions, p)
	}
}

func (c *Cluster) newPartition(span keyspace.Range, firstNode int) *partition {
	c.lastID++
	p := &partition{}
	p.ID, p.Range, p.Epoch = c.lastID, span, 1
	for i := range min(3, len(c.nodes)) {
		p.Replicas = append(p.Replicas, keyspace.Replica{Node: c.nodes[(firstNode+i)%len(c.nodes)].ID})
	}
	p.Leader = p.Replicas[0].Node
	return p
}

func (c *Cluster) index(address keyspace.Address) int {
	return sort.Search(len(c.partitions), func(i int) bool { return c.partitions[i].Range.End > address })
}

func (c *Cluster) owner(address keyspace.Address) *partition {
	if keyspace.SystemRange.Contains(address) {
		return c.system
	}
	return c.partitions[c.index(address)]
}

func (c *Cluster) all() []*partition { return append([]*partition{c.system}, c.partitions...) }

func (c *Cluster) liveVoters(p *partition) []keyspace.NodeID {
	return slices.DeleteFunc(p.Voters(), func(id keyspace.NodeID) bool { return c.Node(id).down })
}

// elect replaces the leaders that are down, and leaves a partition without a majority leaderless.
func (c *Cluster) elect() {
	anyDown := slices.ContainsFunc(c.nodes, func(n *Node) bool { return n.down })
	for _, p := range c.all() {
		if !anyDown && p.Leader != 0 {
			continue
		}
		switch live := c.liveVoters(p); {
		case len(live) < p.Quorum():
			p.Leader = 0
		case !slices.Contains(live, p.Leader):
			p.Leader = live[c.random.IntN(len(live))]
		}
	}
}

func (c *Cluster) takeSnapshot() placement.Snapshot {
	snapshot := placement.Snapshot{
		Now: c.now(), SpreadKeys: slices.Clone(c.spreadKeys), SpreadRanges: slices.Clone(c.spreadRanges), Funnelled: slices.Clone(c.funnelled),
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
