package model

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"

	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// Pool is either one tenant's dedicated nodes or all the other nodes. Load and counts are kept
// even within each pool, and only a repair puts a replica outside its partition's pool.
type Pool struct {
	owner       *Tenant
	members     int
	usable      []*Node
	total, mean Work
	// reported is what the pool's partitions answer by the latest reports, without smoothing.
	reported float64
}

// Pools returns all pools, the shared one first.
func (c *Cluster) Pools() []*Pool { return c.pools }

// SharedPool returns the pool of the nodes that are dedicated to no tenant.
func (c *Cluster) SharedPool() *Pool { return c.pools[0] }

// PoolAt returns the pool of the partition that holds an address.
func (c *Cluster) PoolAt(address keyspace.Address) *Pool {
	if p := c.Owner(address); p != nil {
		return p.pool
	}
	return c.SharedPool()
}

// Owner returns the tenant that the pool is dedicated to, or nil for the shared pool.
func (p *Pool) Owner() *Tenant { return p.owner }

// Members returns how many of the pool's nodes are not leaving.
func (p *Pool) Members() int { return p.members }

// Usable returns those of the pool's nodes that may be given replicas.
func (p *Pool) Usable() []*Node { return p.usable }

// Total returns the work of the pool's partitions, wherever their replicas are.
func (p *Pool) Total() Work { return p.total }

// Mean returns the work that each of the pool's nodes would have if it were shared evenly.
func (p *Pool) Mean() Work { return p.mean }

// ReportedMean returns what a node answers on average by the latest reports. A reported rate must
// be compared with this and not with Mean, which lags for some seconds after a remedy.
func (p *Pool) ReportedMean() float64 { return p.reported / float64(max(len(p.usable), 1)) }

// Ratio returns some work as a multiple of the mean, by the measure in which that is higher.
func (p *Pool) Ratio(w Work) (float64, Measure) {
	if p.mean[Answered] <= 0 {
		return 0, Answered
	}
	answered, spent := w[Answered]/p.mean[Answered], w[Spent]/p.mean[Spent]
	if spent > answered {
		return spent, Spent
	}
	return answered, Answered
}

// average works out the mean, given the work that each node does for spread keys.
func (p *Pool) average(ofSpreadKeys Work) {
	able := slicex.Count(p.usable, func(n *Node) bool { return !n.slow })
	p.mean = p.total.times(1 / float64(max(able, 1))).Plus(ofSpreadKeys)
}

// addPools takes each tenant's dedicated nodes, and its partitions, out of the shared pool.
func addPools(c *Cluster) {
	for _, t := range c.tenants {
		if t.pool = c.SharedPool(); len(t.Nodes) == 0 {
			continue
		}
		t.pool = &Pool{owner: t}
		c.pools = append(c.pools, t.pool)
		for _, id := range t.Nodes {
			c.Node(id).pool = t.pool
		}
		for _, p := range t.partitions {
			p.pool = t.pool
		}
	}
	for _, n := range c.nodes {
		if !n.IsLeaving() {
			n.pool.members++
		}
		if n.IsUsable() {
			n.pool.usable = append(n.pool.usable, n)
		}
	}
}
