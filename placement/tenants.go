package placement

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Pin is what an operator has decided about a tenant. No setting overrules it.
type Pin int

const (
	// Automatic leaves it to the planner.
	Automatic Pin = iota
	// PinnedIsolated keeps it isolated.
	PinnedIsolated
	// PinnedShared keeps it from being isolated.
	PinnedShared
)

// Tenancy is a tenant that is isolated, or pinned not to be.
type Tenancy struct {
	Tenant keyspace.Tenant
	Pin    Pin
	// Nodes are its own, in order. Named says that an operator chose them.
	Nodes []keyspace.NodeID
	Named bool
}

// Isolated reports whether the tenant has, or is getting, partitions of its own.
func (t Tenancy) Isolated() bool { return t.Pin != PinnedShared }

// TenancyOf returns a tenant's entry, if it has one.
func (p *Snapshot) TenancyOf(name keyspace.Tenant) (Tenancy, bool) {
	if at := slices.IndexFunc(p.Tenancies, func(t Tenancy) bool { return t.Tenant == name }); at >= 0 {
		return p.Tenancies[at], true
	}
	return Tenancy{}, false
}

// IsolatedAt returns the isolated tenant that begins or ends at a boundary, if any does.
func (p *Snapshot) IsolatedAt(boundary keyspace.Address) (keyspace.Tenant, bool) {
	for _, t := range p.Tenancies {
		if r := keyspace.TenantRange(t.Tenant); t.Isolated() && (r.Start == boundary || r.End == boundary) {
			return t.Tenant, true
		}
	}
	return "", false
}

// Stored is how the data is shared among the tenants.
type Stored struct {
	Bytes int64
	// Largest has the few largest, the largest first.
	Largest []TenantBytes
	// Partial says that some partition has not been counted.
	Partial bool
}

// TenantBytes is a tenant's keys and values, in one replica.
type TenantBytes struct {
	Tenant keyspace.Tenant
	Bytes  int64
}

func (s Stored) of(name keyspace.Tenant) int64 {
	if at := slices.IndexFunc(s.Largest, func(t TenantBytes) bool { return t.Tenant == name }); at >= 0 {
		return s.Largest[at].Bytes
	}
	return 0
}

// dominance is above 1 for a tenant that is big by size: it would fill a partition, and
// has much of the data. It is 0 for one that has all.
func (s Stored) dominance(name keyspace.Tenant, policy Policy) float64 {
	bytes := s.of(name)
	if bytes == 0 || bytes == s.Bytes || policy.SplitBytes <= 0 {
		return 0
	}
	return float64(bytes) / max(float64(policy.SplitBytes), hotspot.BigShare*float64(s.Bytes))
}

// tenant is one that is isolated.
type tenant struct {
	Tenancy
	*tenantMemory
	// parts lie wholly inside its range, and cut says that they are all of it.
	parts []*part
	cut   bool
	pool  *pool
	// work is that of its parts. It means little unless measured is set.
	work     work
	measured bool
	// note says why it has no nodes of its own.
	note string
}

type tenantMemory struct {
	// warmAt is when it was last too big to rejoin.
	warmAt time.Time
	grant
	leadChoice
}

func (c *pass) addTenants() {
	memories := map[keyspace.Tenant]*tenantMemory{}
	for _, tenancy := range c.Tenancies {
		if !tenancy.Isolated() {
			continue
		}
		t := &tenant{Tenancy: tenancy, tenantMemory: c.memory.tenants[tenancy.Tenant]}
		if t.tenantMemory == nil {
			t.tenantMemory = &tenantMemory{warmAt: c.Now}
		}
		if !slices.Equal(t.knownNodes, t.Nodes) {
			t.knownNodes, t.nodesAt, t.earnedAt, t.misfitSince = t.Nodes, c.Now, c.Now, time.Time{}
		}
		r := keyspace.TenantRange(t.Tenant)
		at := r.Start
		for _, p := range c.overlapping(r) {
			if r.Intersect(p.Range) != p.Range {
				continue
			}
			if t.parts, p.tenant = append(t.parts, p), t; p.Range.Start == at {
				at = p.Range.End
			}
		}
		t.cut = at == r.End
		c.tenants, memories[t.Tenant] = append(c.tenants, t), t.tenantMemory
	}
	c.memory.tenants = memories
}

// watchTenants notes what each isolated tenant takes, and when it was last big enough to stay so.
func (c *pass) watchTenants() {
	for _, t := range c.tenants {
		// With no reports at all, nothing is known to have cooled.
		if t.Pin == PinnedIsolated || len(c.Load.Nodes) == 0 || c.Load.Tenant(string(t.Tenant)).Dominance >= 0.5 || c.Stored.dominance(t.Tenant, c.policy) >= 0.5 {
			t.warmAt = c.Now
		}
		t.measured = t.cut
		for _, p := range t.parts {
			t.measured = t.measured && p.settled && !p.blind
			for _, n := range p.voters {
				t.work = t.work.plus(p.workOn(n))
			}
		}
	}
}

// diagnosis is that of the steps taken for the tenant. An operator's order needs none.
func (t *tenant) diagnosis() hotspot.Diagnosis {
	if t.Pin == PinnedIsolated {
		return ""
	}
	return hotspot.BigTenant
}

func (c *pass) allowsFor(t *tenant, remedy Action) bool {
	return t.Pin == PinnedIsolated || c.policy.mode(Isolate) == On && c.policy.mode(remedy) == On
}

func tenantStep(action Action, name keyspace.Tenant, nodes []keyspace.NodeID) Step {
	return Step{Action: action, Tenant: name, Range: keyspace.TenantRange(name), Nodes: nodes, Diagnosis: hotspot.BigTenant}
}
