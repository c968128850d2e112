package placement

import (
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// replication is how many voters a partition has, given enough nodes.
const replication = 3

// pass is the cluster as it will be once the running steps, and those planned so
// far, have ended. Planning against that keeps two steps from curing the same ill.
type pass struct {
	Snapshot
	policy Policy
	memory *Planner
	plan   Plan
	// elapsed is the time since the last pass.
	elapsed time.Duration

	nodes    []*node
	nodeByID map[keyspace.NodeID]*node
	// usable holds the nodes that may be given replicas, and zones counts their zones.
	usable []*node
	zones  int
	parts  []*part
	// pools has the shared one first.
	pools   []*pool
	shared  *pool
	tenants []*tenant

	// salts is by home.
	salts map[keyspace.Address]*SaltedKey

	running map[topic]bool
	steps   int // running or planned, but for those that only route
	// searches bounds the work of one pass: each looks at every node, or at all the
	// partitions of one.
	searches int

	// keyReads is the reads of spread keys, which all nodes share.
	keyReads float64
}

type node struct {
	Node
	*nodeMemory
	// listed is false for a node that only descriptors still name.
	listed bool
	pool   *pool
	// leadsFor is the isolated tenant whose leaders it is meant to have, and suited what it
	// answers for the leads that it is meant to have.
	leadsFor *tenant
	suited   float64
	// parts is the user partitions that it had a voter of when the pass began.
	parts             []*part
	leaders, replicas int
	steps, copies     int
	work              work
	// incomingBytes is what running steps will add to its disk.
	incomingBytes int64
	// note says why the node stays busier than the others.
	note string
}

type nodeMemory struct {
	pressure
	link
	failedAt time.Time
	// stirredAt is when a step for load, or a merge, last involved the node.
	stirredAt time.Time
	// freedAt is when a replica was last moved away to free its disk.
	freedAt time.Time
}

type part struct {
	*Partition
	*partitionMemory
	// leader is nil unless a live voter leads.
	leader *node
	voters []*node
	load   load
	pool   *pool
	// tenant is nil unless all of it belongs to one that is isolated.
	tenant *tenant
	// spread says that all voters answer its reads.
	spread bool
	// step is what is running or planned for it.
	step *Step
	// reserved keeps later goals off a partition that waits for an earlier one.
	reserved bool
	// dealt says that it holds busy lanes, which are not moved for the sake of counts.
	dealt bool
	// note says why something that it needs is not being done.
	note string
}

type partitionMemory struct {
	estimate
	cooling
	span      keyspace.Range
	changedAt time.Time // when span last changed
	seenAt    time.Time
	// moves counts recent moves for load, and drains away with time.
	moves float64
	// uncut says why it could not be split for load at uncutAt.
	uncut   string
	uncutAt time.Time
	// futile says that it was for the kind of its load, which is judged anew in every pass.
	futile bool
}

func newPass(memory *Planner, snapshot Snapshot, policy Policy) *pass {
	c := &pass{
		Snapshot: snapshot, policy: policy, memory: memory,
		nodeByID: make(map[keyspace.NodeID]*node, len(snapshot.Nodes)),
		running:  map[topic]bool{},
		searches: 4096,
	}
	if memory.last != nil {
		c.elapsed = min(max(snapshot.Now.Sub(memory.last.Now), 0), SettleTime)
	}
	c.addNodes()
	c.addParts()
	c.addTenants()
	c.addPools()
	c.addRunning()
	return c
}

func (c *pass) addNodes() {
	zones := map[string]bool{}
	for _, described := range c.Nodes {
		if c.memory.nodes[described.ID] == nil {
			c.memory.nodes[described.ID] = &nodeMemory{}
		}
		n := &node{Node: described, nodeMemory: c.memory.nodes[described.ID], listed: true}
		c.nodes, c.nodeByID[n.ID] = append(c.nodes, n), n
		if n.isUsable() {
			c.usable, zones[n.Zone] = append(c.usable, n), true
		}
	}
	c.zones = len(zones)
	maps.DeleteFunc(c.memory.nodes, func(id keyspace.NodeID, _ *nodeMemory) bool { return c.nodeByID[id] == nil })
}

func (c *pass) node(id keyspace.NodeID) *node {
	n := c.nodeByID[id]
	if n == nil {
		n = &node{Node: Node{ID: id, Liveness: Dead}, nodeMemory: &nodeMemory{}, pool: c.shared}
		c.nodeByID[id] = n
	}
	return n
}

func (c *pass) addParts() {
	parts := make([]part, len(c.Partitions))
	c.parts = make([]*part, len(parts))
	for i := range parts {
		p := &parts[i]
		c.parts[i], p.Partition = p, &c.Partitions[i]
		p.partitionMemory = c.recall(p.Partition)
		p.voters = make([]*node, 0, len(p.Replicas))
		for _, r := range p.Replicas {
			if r.Learner {
				continue
			}
			n := c.node(r.Node)
			p.voters = append(p.voters, n)
			if n.ID == p.Leader && n.Liveness == Live {
				p.leader = n
			}
		}
	}
	for _, span := range c.SpreadRanges {
		for _, p := range c.overlapping(span) {
			p.spread = p.spread || span.Intersect(p.Range) == p.Range
		}
	}
	// A partition may be missing for a moment, while the directory has a gap.
	if len(c.memory.partitions) > len(parts) {
		maps.DeleteFunc(c.memory.partitions, func(_ keyspace.PartitionID, m *partitionMemory) bool {
			return c.since(m.seenAt) > time.Minute
		})
	}
}

func (c *pass) recall(p *Partition) *partitionMemory {
	m := c.memory.partitions[p.ID]
	if m == nil {
		m = &partitionMemory{cooling: cooling{warmAt: c.Now, usedAt: c.Now}}
		_, m.placed = c.memory.cutAt[p.Range.Start]
		c.memory.partitions[p.ID] = m
	}
	if m.span != p.Range {
		if p.Range.End < m.span.End {
			m.highest = 0
		}
		m.span, m.changedAt, m.settled, m.uncutAt = p.Range, c.Now, false, time.Time{}
	}
	m.seenAt = c.Now
	m.moves = max(0, m.moves-c.elapsed.Seconds()/moveMemory.Seconds())
	return m
}

func (c *pass) addRunning() {
	if len(c.Running) == 0 {
		return
	}
	// A split or merge may have changed the ranges already, so go by id.
	steps := map[keyspace.PartitionID]*Step{}
	for i := range c.Running {
		step := &c.Running[i]
		c.running[step.topic()] = true
		if !step.onlyRoutes() {
			c.steps++
			steps[step.Partition], steps[step.Right.ID] = step, step
		}
	}
	for _, p := range c.parts {
		if step := steps[p.ID]; step != nil {
			c.occupy(p, step)
			c.rearrange(p, step)
		}
	}
}

// rearrange puts a partition where a step will leave it, however far that has got.
func (c *pass) rearrange(p *part, step *Step) {
	if step.copies() && !p.isOn(c.node(step.To)) {
		p.voters = append(p.voters, c.node(step.To))
	}
	if step.Action == MoveLeader || step.Action == MoveReplica && (step.Lead || p.Leader == step.From) {
		p.leader = c.node(step.To)
	}
	if step.Action == MoveReplica || step.Action == RemoveReplica {
		p.voters = slices.DeleteFunc(p.voters, func(n *node) bool { return n.ID == step.From })
	}
}

// tally works out what each node carries.
func (c *pass) tally() {
	for _, p := range c.parts {
		if p.isSystem() {
			continue
		}
		p.charge(1)
		for _, n := range p.voters {
			n.parts = append(n.parts, p)
			p.pool.total = p.pool.total.plus(p.workOn(n))
		}
	}
	shared := c.keyReads / float64(max(len(c.usable), 1))
	for _, n := range c.usable {
		n.work = n.work.plus(work{shared, shared})
	}
	for _, l := range c.pools {
		l.average(work{shared, shared})
	}
}

// charge adds the partition to its nodes' sums or, with -1, takes it off them.
func (p *part) charge(sign int) {
	if p.isSystem() {
		return
	}
	for _, n := range p.voters {
		n.replicas += sign
		n.work = n.work.plus(p.workOn(n).times(float64(sign)))
	}
	if p.leader != nil {
		p.leader.leaders += sign
	}
	p.chargeLead(sign)
}

func (c *pass) overlapping(span keyspace.Range) []*part {
	from := sort.Search(len(c.parts), func(i int) bool { return c.parts[i].Range.End > span.Start })
	to := sort.Search(len(c.parts), func(i int) bool { return c.parts[i].Range.Start >= span.End })
	return c.parts[from:max(from, to)]
}

// owner returns the partition that holds an address, or nil in a gap.
func (c *pass) owner(address keyspace.Address) *part {
	if parts := c.overlapping(keyspace.Range{Start: address, End: address.Next()}); len(parts) > 0 {
		return parts[0]
	}
	return nil
}

// since is very long for the zero time.
func (c *pass) since(t time.Time) time.Duration { return c.Now.Sub(t) }

func (n *node) isUsable() bool  { return n.Liveness == Live && !n.Draining }
func (n *node) isLeaving() bool { return n.Liveness == Dead || n.Draining }
func (n *node) mayLead() bool   { return n.isUsable() && !n.slow }

func (p *part) isSystem() bool    { return p.ID == keyspace.SystemPartition }
func (p *part) isOn(n *node) bool { return slices.Contains(p.voters, n) }

// isFree reports whether the partition can be given a step.
func (p *part) isFree() bool { return p.step == nil && !p.reserved && !p.Merging && p.leader != nil }

func (p *part) isCurrent(n *node) bool {
	return n.Liveness == Live && !slices.Contains(p.Lagging, n.ID)
}

// isSound reports whether all replicas are voters that are up to date.
func (p *part) isSound() bool {
	return len(p.voters) == len(p.Replicas) && !slices.ContainsFunc(p.voters, func(n *node) bool { return !p.isCurrent(n) })
}

// keepsZones reports whether a move leaves the partition in as many zones.
func (p *part) keepsZones(from, to *node) bool {
	return from.Zone == to.Zone || !p.hasZone(to.Zone, from) || p.hasZone(from.Zone, from)
}

func (p *part) hasZone(zone string, except *node) bool {
	return slices.ContainsFunc(p.voters, func(n *node) bool { return n != except && n.Zone == zone && !n.isLeaving() })
}

func (c *pass) isPinned(p *part) bool { return c.since(p.OperatorMoved) < c.policy.CoolDown }
