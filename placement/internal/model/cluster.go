// Package model is the cluster as the planner's goals see it during one pass.
//
// A Cluster shows the nodes, partitions and tenants as they will be once the running steps, and
// the steps planned so far, have ended. Planning against that keeps two steps from fixing the
// same problem. It also holds what has been observed over time, such as smoothed loads and how
// long a node has been overloaded.
//
// Goals only read a Cluster, and must not change the slices that it returns. Every change goes
// through the pass's Plan. The package chooses no step: that is the work of package goal.
package model

import (
	"iter"
	"maps"
	"sort"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

// Cluster is the model of one pass.
type Cluster struct {
	placement.Snapshot
	Policy placement.Policy
	// elapsed is the time since the last pass.
	elapsed time.Duration

	nodes, usable []*Node
	nodeByID      map[keyspace.NodeID]*Node
	partitions    []*Partition
	pools         []*Pool
	tenants       []*Tenant
	salts         map[keyspace.Address]*placement.SaltedKey
	spreadKeys    map[keyspace.Address]bool

	// smoothedHeat is the heat of the whole cluster.
	smoothedHeat float64
	// spreadKeyReads is the reads of all spread keys, which the usable nodes share equally.
	spreadKeyReads float64
	baseline       baseline
	incident       incident
	// slowness is how many times longer than their nominal time copies have lately taken.
	slowness float64
}

// Nodes returns the members of the cluster, sorted by id.
func (c *Cluster) Nodes() []*Node { return c.nodes }

// Usable returns the nodes that may be given replicas.
func (c *Cluster) Usable() []*Node { return c.usable }

// Partitions returns all partitions, sorted by address.
func (c *Cluster) Partitions() []*Partition { return c.partitions }

// Tenants returns the isolated tenants, sorted by name.
func (c *Cluster) Tenants() []*Tenant { return c.tenants }

// Salt returns the state of a salted counter, or nil for any other key.
func (c *Cluster) Salt(key keyspace.Address) *placement.SaltedKey { return c.salts[key] }

// SaltedKeys yields the keys for which Salt is not nil, in no fixed order.
func (c *Cluster) SaltedKeys() iter.Seq[keyspace.Address] { return maps.Keys(c.salts) }

// Node returns the node with an id. A node that is no longer a member is returned as dead.
func (c *Cluster) Node(id keyspace.NodeID) *Node {
	n := c.nodeByID[id]
	if n == nil {
		n = &Node{Node: placement.Node{ID: id, Liveness: placement.Dead}, nodeHistory: &nodeHistory{}, pool: c.SharedPool()}
		c.nodeByID[id] = n
	}
	return n
}

// Overlapping returns the partitions that hold any part of a range.
func (c *Cluster) Overlapping(r keyspace.Range) []*Partition {
	from := sort.Search(len(c.partitions), func(i int) bool { return c.partitions[i].Range.End > r.Start })
	to := sort.Search(len(c.partitions), func(i int) bool { return c.partitions[i].Range.Start >= r.End })
	return c.partitions[from:max(from, to)]
}

// Owner returns the partition that holds an address, or nil if the directory has a gap there.
func (c *Cluster) Owner(address keyspace.Address) *Partition {
	if owners := c.Overlapping(keyspace.Range{Start: address, End: address.Next()}); len(owners) > 0 {
		return owners[0]
	}
	return nil
}

// Since returns the time from t to this pass, which is very long for the zero time.
func (c *Cluster) Since(t time.Time) time.Duration { return c.Now.Sub(t) }

// HeldSince returns since when a condition has held, given the answer of the last pass. It
// returns the zero time if the condition does not hold now.
func (c *Cluster) HeldSince(since time.Time, holds bool) time.Time {
	switch {
	case !holds:
		return time.Time{}
	case since.IsZero():
		return c.Now
	}
	return since
}

// IsPinned reports whether an operator moved a partition within the last cool-down.
func (c *Cluster) IsPinned(p *Partition) bool { return c.Since(p.OperatorMoved) < c.Policy.CoolDown }

// HasNoReports reports whether no node has reported its load. Nothing is then known to have cooled.
func (c *Cluster) HasNoReports() bool { return len(c.Load.Nodes) == 0 }

// SpreadRoom returns how many more keys or ranges may have their reads spread.
func (c *Cluster) SpreadRoom() int {
	return placement.MaxSpread - len(c.SpreadKeys) - len(c.SpreadRanges)
}

// IsSpread reports whether all nodes share a key's reads, or are about to.
func (c *Cluster) IsSpread(key hotspot.KeyLoad) bool {
	return c.spreadKeys[key.Address] || key.Diagnosis == hotspot.ReadHotKey && c.Policy.IsOn(placement.SpreadReads) && c.SpreadRoom() > 0
}

// SpreadReadsPerNode returns the reads of spread keys that each usable node answers.
func (c *Cluster) SpreadReadsPerNode() float64 {
	return c.spreadKeyReads / float64(max(len(c.usable), 1))
}

// sumWork works out what each node and each pool carries.
func (c *Cluster) sumWork() {
	for _, p := range c.partitions {
		if p.IsSystem() {
			continue
		}
		p.charge(1)
		for _, n := range p.voters {
			n.partitions = append(n.partitions, p)
			p.pool.total = p.pool.total.Plus(p.WorkOn(n))
		}
	}
	shared := Work{c.SpreadReadsPerNode(), c.SpreadReadsPerNode()}
	for _, n := range c.usable {
		n.work = n.work.Plus(shared)
	}
	for _, pool := range c.pools {
		pool.average(shared)
	}
}
