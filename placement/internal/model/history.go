package model

import (
	"maps"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

// History is what the model remembers from one pass to the next.
type History struct {
	lastPass     time.Time
	smoothedHeat float64
	nodes        map[keyspace.NodeID]*nodeHistory
	partitions   map[keyspace.PartitionID]*partitionHistory
	tenantWarmAt map[keyspace.Tenant]time.Time
	// splitAt is when a split for load was last planned.
	splitAt  time.Time
	incident incident
	baseline baseline
	copies   copyTimes
	// pieces holds the partitions that recent splits for load will make.
	pieces     map[keyspace.Range]piece
	proposedAt map[topic]time.Time
	failures   map[topic]failure
}

// piece is a partition that a split for load will make, with the share of the heat that it should get
// and a guess at its size.
type piece struct {
	share     Load
	sizeBytes int64
	plannedAt time.Time
}

// NewHistory returns a history that has seen no pass yet.
func NewHistory() *History {
	return &History{
		nodes:      map[keyspace.NodeID]*nodeHistory{},
		partitions: map[keyspace.PartitionID]*partitionHistory{},
		copies:     copyTimes{slowness: firstSlowness},
		pieces:     map[keyspace.Range]piece{},
		proposedAt: map[topic]time.Time{},
		failures:   map[topic]failure{},
	}
}

// Begin takes in a snapshot, and returns the model and the empty plan of a new pass.
func (h *History) Begin(snapshot placement.Snapshot, policy placement.Policy) (*Cluster, *Plan) {
	if snapshot.Load == nil {
		snapshot.Load = &hotspot.View{}
	}
	c := &Cluster{Snapshot: snapshot, Policy: policy, pools: []*Pool{{}}, smoothedHeat: h.smoothedHeat}
	if !h.lastPass.IsZero() {
		c.elapsed = min(max(c.Since(h.lastPass), 0), placement.SettleTime)
	}
	h.forget(c.Now)
	h.addNodes(c)
	h.addPartitions(c)
	addRemedies(c)
	h.addTenants(c)
	addPools(c)
	plan := newPlan(c, h)

	h.estimateLoad(c)
	c.incident = h.incident
	watchLinks(c) // before sumWork, because a pool's mean leaves out the nodes with slow links
	c.sumWork()
	h.watchPressure(c)
	watchCooling(c)
	c.baseline, c.slowness = h.baseline.watch(c), h.copies.watch(c)
	h.watchTenants(c)
	h.lastPass, h.smoothedHeat = c.Now, c.smoothedHeat
	return c, plan
}

func (h *History) forget(now time.Time) {
	maps.DeleteFunc(h.failures, func(_ topic, f failure) bool { return now.Sub(f.at) > 4*maxRetryWait })
	maps.DeleteFunc(h.proposedAt, func(_ topic, at time.Time) bool { return now.Sub(at) >= proposalInterval })
	maps.DeleteFunc(h.pieces, func(_ keyspace.Range, p piece) bool { return now.Sub(p.plannedAt) > time.Minute })
}

func (h *History) addNodes(c *Cluster) {
	c.nodeByID = make(map[keyspace.NodeID]*Node, len(c.Snapshot.Nodes))
	for _, described := range c.Snapshot.Nodes {
		if h.nodes[described.ID] == nil {
			h.nodes[described.ID] = &nodeHistory{}
		}
		n := &Node{Node: described, nodeHistory: h.nodes[described.ID], member: true, pool: c.SharedPool()}
		c.nodes, c.nodeByID[n.ID] = append(c.nodes, n), n
		if n.CPUWait > placement.StarvedWait {
			n.starvedAt = c.Now
		}
		if n.IsUsable() {
			c.usable = append(c.usable, n)
		}
	}
	maps.DeleteFunc(h.nodes, func(id keyspace.NodeID, _ *nodeHistory) bool { return c.nodeByID[id] == nil })
}

func (h *History) addPartitions(c *Cluster) {
	all := make([]Partition, len(c.Snapshot.Partitions))
	c.partitions = make([]*Partition, len(all))
	for i := range all {
		p := &all[i]
		c.partitions[i], p.Partition, p.pool = p, &c.Snapshot.Partitions[i], c.SharedPool()
		p.partitionHistory = h.recall(c, p.Partition)
		p.voters = make([]*Node, 0, len(p.Replicas))
		for _, r := range p.Replicas {
			if r.Learner {
				continue
			}
			n := c.Node(r.Node)
			p.voters = append(p.voters, n)
			if n.ID == p.Route.Leader && n.Liveness == placement.Live {
				p.leader = n
			}
		}
	}
	// A partition is not forgotten at once, because a gap in the directory can hide it for a moment.
	if len(h.partitions) > len(all) {
		maps.DeleteFunc(h.partitions, func(_ keyspace.PartitionID, past *partitionHistory) bool { return c.Since(past.seenAt) > time.Minute })
	}
}

// recall returns a partition's history, brought up to this pass.
func (h *History) recall(c *Cluster, p *placement.Partition) *partitionHistory {
	past := h.partitions[p.ID]
	if past == nil {
		past = &partitionHistory{cooling: cooling{warmAt: c.Now, usedAt: c.Now}}
		h.partitions[p.ID] = past
	}
	if past.lastRange != p.Range {
		if p.Range.End < past.lastRange.End {
			past.peak = 0
		}
		past.lastRange, past.resizedAt, past.measured, past.size = p.Range, c.Now, false, lastSize{}
		var foreseen piece
		if foreseen, past.predicted = h.pieces[p.Range]; past.predicted {
			past.share, past.placed, past.surprisedAt = foreseen.share, true, time.Time{}
			past.guessedBytes = foreseen.sizeBytes
			delete(h.pieces, p.Range)
		}
	}
	past.seenAt = c.Now
	past.size.watch(c.Now, p.SizeBytes)
	past.recentMoves = max(0, past.recentMoves-c.elapsed.Seconds()/moveMemory.Seconds())
	return past
}

// addRemedies indexes the spread reads and the salted counters that are in force.
func addRemedies(c *Cluster) {
	c.spreadKeys, c.salts = map[keyspace.Address]bool{}, map[keyspace.Address]*placement.SaltedKey{}
	for _, key := range c.SpreadKeys {
		c.spreadKeys[key] = true
	}
	for _, r := range c.SpreadRanges {
		for _, p := range c.Overlapping(r) {
			p.spread = p.spread || r.Intersect(p.Range) == p.Range
		}
	}
	for _, p := range c.partitions {
		for i := range p.Salts {
			c.salts[p.Salts[i].Address] = &p.Salts[i]
		}
	}
}
