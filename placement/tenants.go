package placement

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// Pin is what an operator has decided about a tenant. No setting overrules it.
type Pin int

const (
	// Automatic leaves the tenant to the planner.
	Automatic Pin = iota
	// PinnedIsolated keeps the tenant isolated.
	PinnedIsolated
	// PinnedShared keeps the tenant from being isolated.
	PinnedShared
)

// Tenancy is a tenant that is isolated, or pinned not to be.
type Tenancy struct {
	Tenant keyspace.Tenant
	Pin    Pin
	// Nodes holds the tenant's dedicated nodes, sorted. Named says that an operator chose them.
	Nodes []keyspace.NodeID
	Named bool
}

// Isolated reports whether the tenant has, or is getting, partitions of its own.
func (t Tenancy) Isolated() bool { return t.Pin != PinnedShared }

// TenancyOf returns a tenant's entry, if it has one.
func (p *Snapshot) TenancyOf(name keyspace.Tenant) (Tenancy, bool) {
	return slicex.Find(p.Tenancies, func(t Tenancy) bool { return t.Tenant == name })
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
	// Largest holds the few largest tenants, the largest first.
	Largest []TenantBytes
	// Partial says that some partition has not been counted.
	Partial bool
}

// TenantBytes is the size of a tenant's keys and values, counting one replica of each.
type TenantBytes struct {
	Tenant keyspace.Tenant
	Bytes  int64
}

// Of returns the bytes of a tenant, or 0 if it is not among the largest.
func (s Stored) Of(name keyspace.Tenant) int64 {
	listed, _ := slicex.Find(s.Largest, func(t TenantBytes) bool { return t.Tenant == name })
	return listed.Bytes
}
