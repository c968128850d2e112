package placement

import (
	"maps"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// SettleTime is how long after a step the reported load takes to show its effect.
	SettleTime = 2 * time.Second
	// A step that failed waits firstRetry, and then twice as long each time, up to lastRetry.
	firstRetry = time.Second
	lastRetry  = 30 * time.Second
	// shunTime is how long a node is the last choice after a step to it failed.
	shunTime = 10 * time.Second
	// repeatTime is how often the same step is proposed in Observe mode.
	repeatTime = time.Minute
)

// Planner turns snapshots into steps. Its answers depend on nothing but the
// sequence of calls made to it. It is not safe for concurrent use.
//
// What it remembers between passes is never stored, because it is safe to lose: a
// new planner repairs at once, acts on load once it has watched it for two or three
// seconds, and undoes nothing until it has watched for a whole cool-down.
type Planner struct {
	nodes      map[keyspace.NodeID]*nodeMemory
	partitions map[keyspace.PartitionID]*partitionMemory
	// total is the cluster's heat, smoothed.
	total float64
	// hotSince is when each read-hot key that is not yet spread became so.
	hotSince map[keyspace.Address]time.Time
	// warmAt is when each spread key or range was last too warm to release.
	warmAt    map[topic]time.Time
	written   map[keyspace.Address]*writtenKey
	sequences map[keyspace.Address]*sequenceMemory // by prefix
	dealing   map[laneSet]dealing
	redeals   map[laneSet]attempts
	big       map[keyspace.Tenant]bigTenant
	tenants   map[keyspace.Tenant]*tenantMemory
	// cutAt holds the boundaries lately planned for load, until their partitions appear.
	cutAt      map[keyspace.Address]time.Time
	proposedAt map[topic]time.Time
	failures   map[topic]failure
	// last is kept for Explain.
	last *pass
}

// topic is what a step is about, without its details.
type topic struct {
	action    Action
	partition keyspace.PartitionID
	key       keyspace.Address
	span      keyspace.Range
}

func (s Step) topic() topic {
	switch {
	case s.Key != "":
		return topic{action: s.Action, key: s.Key}
	case s.onlyRoutes():
		return topic{action: s.Action, span: s.Range}
	}
	return topic{action: s.Action, partition: s.Partition}
}

type failure struct {
	at   time.Time
	wait time.Duration
}

// NewPlanner returns a planner that has seen nothing yet.
func NewPlanner() *Planner {
	return &Planner{
		nodes:      map[keyspace.NodeID]*nodeMemory{},
		partitions: map[keyspace.PartitionID]*partitionMemory{},
		hotSince:   map[keyspace.Address]time.Time{},
		warmAt:     map[topic]time.Time{},
		written:    map[keyspace.Address]*writtenKey{},
		sequences:  map[keyspace.Address]*sequenceMemory{},
		dealing:    map[laneSet]dealing{},
		redeals:    map[laneSet]attempts{},
		big:        map[keyspace.Tenant]bigTenant{},
		cutAt:      map[keyspace.Address]time.Time{},
		proposedAt: map[topic]time.Time{},
		failures:   map[topic]failure{},
	}
}

// Plan makes one pass. Call it a few times a second, and list each of its steps as
// running until it has ended. The snapshot must not be changed afterwards.
func (pl *Planner) Plan(snapshot Snapshot, policy Policy) Plan {
	if snapshot.Load == nil {
		snapshot.Load = &hotspot.View{}
	}
	pl.forget(snapshot.Now)
	c := newPass(pl, snapshot, policy)
	c.estimateLoad()
	c.watchLinks()
	c.tally()
	c.watchPressure()
	c.watchCooling()
	c.watchSalts()
	c.watchWrites()
	c.watchTenants()

	// The goals, most urgent first. A partition takes part in one step at a time, so
	// an earlier goal keeps the later ones off it. A split by size leads because it
	// takes milliseconds, and cannot be done during the copy that a repair starts.
	c.splitLarge()
	c.repair()
	c.freeDisks()
	c.spreadKeys()
	c.funnelKeys()
	c.saltCounters()
	c.spreadLanes()
	c.bucketSequences()
	c.isolateTenants()
	c.chooseLeadNodes()
	c.partLeaders(false)
	c.balanceLoad()
	c.releaseCooled()
	c.releaseFunnels()
	c.unsaltCooled()
	c.mergeCooled()
	c.partLeaders(true)
	for _, l := range c.pools {
		c.evenReplicas(l)
		c.evenLeaders(l)
	}

	pl.last = c
	return c.plan
}

// Failed says that a step was refused or timed out. The like is not planned again
// for a time that doubles with each failure, and other targets are preferred.
func (pl *Planner) Failed(now time.Time, step Step) {
	topic := step.topic()
	pl.failures[topic] = failure{now, min(max(2*pl.failures[topic].wait, firstRetry), lastRetry)}
	if node := pl.nodes[step.To]; node != nil {
		node.failedAt = now
	}
}

func (pl *Planner) forget(now time.Time) {
	// After the clock was set back, every wait would last too long.
	if pl.last != nil && pl.last.Now.Sub(now) > SettleTime {
		*pl = *NewPlanner()
	}
	maps.DeleteFunc(pl.failures, func(_ topic, f failure) bool { return now.Sub(f.at) > 4*lastRetry })
	maps.DeleteFunc(pl.proposedAt, func(_ topic, at time.Time) bool { return now.Sub(at) >= repeatTime })
	maps.DeleteFunc(pl.cutAt, func(_ keyspace.Address, at time.Time) bool { return now.Sub(at) > time.Minute })
}
