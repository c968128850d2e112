package placement

import (
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// CheckDedicatedNodes says why some nodes, each named once, cannot be a tenant's own.
func (p *Snapshot) CheckDedicatedNodes(name keyspace.Tenant, ids []keyspace.NodeID) error {
	owners := map[keyspace.NodeID]keyspace.Tenant{}
	for _, t := range p.Tenancies {
		for _, id := range t.Nodes {
			if t.Tenant != name {
				owners[id] = t.Tenant
			}
		}
	}
	var all, own, rest []*node
	for _, described := range p.Nodes {
		n := &node{Node: described}
		switch owner, taken := owners[n.ID]; {
		case taken && slices.Contains(ids, n.ID):
			return fmt.Errorf("node %d is tenant %s's own", n.ID, owner)
		case n.isLeaving():
			continue
		case slices.Contains(ids, n.ID):
			own = append(own, n)
		case !taken:
			rest = append(rest, n)
		}
		all = append(all, n)
	}
	switch zones := min(countZones(all), replication); {
	case len(own) < replication:
		return fmt.Errorf("a tenant's replicas need %d nodes, and that is %d", replication, len(own))
	case len(rest) < replication:
		return fmt.Errorf("the other tenants' replicas need %d nodes, and that would leave them %d; add nodes first", replication, len(rest))
	case countZones(own) < zones || countZones(rest) < zones:
		return fmt.Errorf("replicas are kept in %d zones, and that would leave the tenant %d and the others %d", zones, countZones(own), countZones(rest))
	}
	return nil
}

// Unisolated returns the partitions that have to change before a tenant is isolated: those
// that reach past its edges, and those with a replica on the wrong side of its own nodes.
func (p *Snapshot) Unisolated(t Tenancy) (partitions []Partition) {
	r := keyspace.TenantRange(t.Tenant)
	for _, part := range p.Partitions {
		inside := r.Overlaps(part.Range)
		astray := len(t.Nodes) > 0 && part.ID != keyspace.SystemPartition &&
			slices.ContainsFunc(part.Replicas, func(replica keyspace.Replica) bool { return slices.Contains(t.Nodes, replica.Node) != inside })
		if astray || inside && r.Intersect(part.Range) != part.Range {
			partitions = append(partitions, part)
		}
	}
	return partitions
}
