package placement

import (
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// CheckDedicatedNodes returns an error that says why some nodes cannot be dedicated to a
// tenant, or nil if they can. No id may be listed twice.
func (p *Snapshot) CheckDedicatedNodes(name keyspace.Tenant, ids []keyspace.NodeID) error {
	owners := map[keyspace.NodeID]keyspace.Tenant{}
	for _, t := range p.Tenancies {
		for _, id := range t.Nodes {
			if t.Tenant != name {
				owners[id] = t.Tenant
			}
		}
	}
	var all, own, rest []string // the zone of each node
	for _, n := range p.Nodes {
		switch owner, taken := owners[n.ID]; {
		case taken && slices.Contains(ids, n.ID):
			return fmt.Errorf("node %d is tenant %s's own", n.ID, owner)
		case n.IsLeaving():
			continue
		case slices.Contains(ids, n.ID):
			own = append(own, n.Zone)
		case !taken:
			rest = append(rest, n.Zone)
		}
		all = append(all, n.Zone)
	}
	replicas := p.ReplicationFactor()
	switch best, ownSpread, restSpread := evenestSpread(all, replicas), evenestSpread(own, replicas), evenestSpread(rest, replicas); {
	case len(own) < replicas:
		return fmt.Errorf("a tenant's replicas need %d nodes, and that is %d", replicas, len(own))
	case len(rest) < replicas:
		return fmt.Errorf("the other tenants' replicas need %d nodes, and that would leave them %d; add nodes first", replicas, len(rest))
	case len(ownSpread) < len(best) || len(restSpread) < len(best):
		return fmt.Errorf("replicas are kept in %d zones, and that would leave the tenant %d and the others %d", len(best), len(ownSpread), len(restSpread))
	case !slices.Equal(ownSpread, best) || !slices.Equal(restSpread, best):
		return fmt.Errorf("replicas are spread %s over the zones, and that would leave the tenant %s and the others %s", best, ownSpread, restSpread)
	}
	return nil
}

// Unisolated returns the partitions that have to change before a tenant is isolated: those
// that reach past its edges, and those with a replica on the wrong side of its dedicated nodes.
func (p *Snapshot) Unisolated(t Tenancy) []Partition {
	r := keyspace.TenantRange(t.Tenant)
	return slicex.Filter(p.Partitions, func(part Partition) bool {
		inside := r.Overlaps(part.Range)
		misplaced := len(t.Nodes) > 0 && part.ID != keyspace.SystemPartition &&
			slices.ContainsFunc(part.Replicas, func(replica keyspace.Replica) bool { return slices.Contains(t.Nodes, replica.Node) != inside })
		return misplaced || inside && r.Intersect(part.Range) != part.Range
	})
}
