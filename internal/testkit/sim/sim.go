// Package sim runs the real detector and planner against a model of a cluster, in
// virtual time. A seed decides everything, so a run can be repeated exactly.
//
// Reports are late, overtake each other and get lost; steps take time and may fail;
// nodes join, drain and die. There is no raft, no disk and no latency: the model
// shows what the planner decides, and not how fast a cluster is.
package sim

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/planner"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// tick is the step of virtual time, and how often the planner runs.
const tick = 250 * time.Millisecond

var epoch = time.Unix(1_000_000_000, 0)

// Config describes a cluster at its start.
type Config struct {
	Seed  uint64
	Nodes int
	// Zones are assigned to the nodes in turn.
	Zones []string
	// Partitions is how many partitions of equal size there are, by default one. They are placed
	// evenly, as if an operator had split them.
	Partitions int
	// DataBytes is the size of the data, which is spread evenly over the keys.
	DataBytes int64
	// Capacity, if set, makes the load closed-loop: callers wait for their replies, so all load
	// slows down until the busiest node does no more work than this many reads a second.
	Capacity float64

	// ReportLoss and StepFailure are probabilities. A report arrives up to ReportDelay late.
	ReportLoss, StepFailure float64
	ReportDelay             time.Duration
}

// Cluster is one simulation. Its exported fields may be changed between runs.
type Cluster struct {
	Policy    placement.Policy
	Replicas  int
	DeadAfter time.Duration
	Load      []Stream
	Named     []Named
	// Stored is what the planner is told of the tenants' sizes.
	Stored placement.Stored

	config  Config
	random  *rand.Rand
	elapsed time.Duration
	layout
	remedies
	// pace is the fraction of the offered load that gets through.
	pace float64

	planner   *planner.Planner
	collector *hotspot.Collector
	inTransit []delivery
	running   []job
	snapshot  placement.Snapshot
	events    []Event
	costs     Costs
}

// Event is a step that the planner asked for.
type Event struct {
	At time.Duration
	placement.Step
	Observed bool
}

func (e Event) String() string {
	return fmt.Sprintf("%6.2fs %s: %s", e.At.Seconds(), e.Action, reason.Plain(e.Reason))
}

// New returns a cluster with the default policy and no load.
func New(config Config) *Cluster {
	c := &Cluster{
		Policy:    placement.DefaultPolicy(),
		Replicas:  placement.MinReplicas,
		DeadAfter: 5 * time.Minute,
		config:    config,
		random:    rand.New(rand.NewPCG(config.Seed, 1)),
		pace:      1,
		remedies:  remedies{salts: map[keyspace.Address]placement.SaltedKey{}},
	}
	for range config.Nodes {
		c.AddNode()
	}
	c.layOut(config)
	c.replaceController()
	return c
}

// replaceController simulates a new controller, which has lost all that the old one held in
// memory.
func (c *Cluster) replaceController() {
	c.planner, c.collector = planner.New(), &hotspot.Collector{}
}

// Run lets time pass and returns the steps planned in it. It fails if a step is one
// that a real cluster would refuse, or that would leave a partition less safe.
func (c *Cluster) Run(d time.Duration) ([]Event, error) {
	c.events = nil
	for _, n := range c.nodes {
		n.answered, n.spent = 0, 0
	}
	for end := c.elapsed + d; c.elapsed < end; {
		c.serve()
		c.elapsed += tick
		c.elect(c.random)
		c.finishSteps()
		c.report()
		if err := c.plan(); err != nil {
			return c.events, fmt.Errorf("seed %d, at %s: %w", c.config.Seed, c.elapsed, err)
		}
	}
	return c.events, nil
}

func (c *Cluster) now() time.Time { return epoch.Add(c.elapsed) }

// imbalance returns the busiest live node's load as a multiple of the mean during the last Run, by
// requests answered and by work done. Both are counted exactly, and not taken from the detector.
func (c *Cluster) imbalance() (answered, spent float64) {
	var live, allAnswered, allSpent float64
	for _, n := range c.nodes {
		if !n.down {
			live++
			allAnswered, allSpent = allAnswered+n.answered, allSpent+n.spent
			answered, spent = max(answered, n.answered), max(spent, n.spent)
		}
	}
	if allAnswered == 0 {
		return 1, 1
	}
	return answered * live / allAnswered, spent * live / allSpent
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

// kill stops a node.
func (c *Cluster) kill(id keyspace.NodeID) { c.Node(id).down, c.Node(id).downAt = true, c.elapsed }

// restart brings a node back with its disk.
func (c *Cluster) restart(id keyspace.NodeID) {
	c.Node(id).down, c.Node(id).detector = false, hotspot.NewDetector(c.random.Uint64())
}
