package model

import (
	"cmp"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

// Tenant is a tenant that is isolated.
type Tenant struct {
	placement.Tenancy
	partitions         []*Partition
	pool               *Pool
	work               Work
	warmAt             time.Time
	splitOff, measured bool
}

// Partitions returns the partitions that lie wholly inside the tenant's range.
func (t *Tenant) Partitions() []*Partition { return t.partitions }

// IsSplitOff reports whether those partitions cover all of the tenant's range.
func (t *Tenant) IsSplitOff() bool { return t.splitOff }

// Pool returns the tenant's dedicated nodes or, if it has none, the shared pool.
func (t *Tenant) Pool() *Pool { return t.pool }

// Work returns the work of the tenant's partitions. It means little unless IsMeasured holds.
func (t *Tenant) Work() Work { return t.work }

// IsMeasured reports whether the load of the tenant's whole range is known.
func (t *Tenant) IsMeasured() bool { return t.measured }

// WarmAt returns when the tenant was last too big for its isolation to end.
func (t *Tenant) WarmAt() time.Time { return t.warmAt }

// SizeDominance is above 1 for a tenant that is big by size: it would fill a partition, and it
// has much of the data. It is 0 for a tenant that has all the data.
func (c *Cluster) SizeDominance(name keyspace.Tenant) float64 {
	bytes := c.Stored.Of(name)
	if bytes == 0 || bytes == c.Stored.Bytes || c.Policy.SplitBytes <= 0 {
		return 0
	}
	return float64(bytes) / max(float64(c.Policy.SplitBytes), hotspot.BigShare*float64(c.Stored.Bytes))
}

func (h *History) addTenants(c *Cluster) {
	for _, tenancy := range c.Tenancies {
		if !tenancy.Isolated() {
			continue
		}
		t := &Tenant{Tenancy: tenancy, warmAt: cmp.Or(h.tenantWarmAt[tenancy.Tenant], c.Now)}
		r := keyspace.TenantRange(t.Tenant)
		coveredTo := r.Start
		for _, p := range c.Overlapping(r) {
			if r.Intersect(p.Range) != p.Range {
				continue
			}
			if t.partitions, p.tenant = append(t.partitions, p), t; p.Range.Start == coveredTo {
				coveredTo = p.Range.End
			}
		}
		t.splitOff = coveredTo == r.End
		c.tenants = append(c.tenants, t)
	}
}

// watchTenants sums the work of each isolated tenant, and notes whether it is still big.
func (h *History) watchTenants(c *Cluster) {
	h.tenantWarmAt = map[keyspace.Tenant]time.Time{}
	for _, t := range c.tenants {
		if t.Pin == placement.PinnedIsolated || c.HasNoReports() || c.Load.Tenant(string(t.Tenant)).Dominance >= 0.5 || c.SizeDominance(t.Tenant) >= 0.5 {
			t.warmAt = c.Now
		}
		h.tenantWarmAt[t.Tenant], t.measured = t.warmAt, t.splitOff
		for _, p := range t.partitions {
			t.measured = t.measured && p.measured && !p.unreported
			for _, n := range p.voters {
				t.work = t.work.Plus(p.WorkOn(n))
			}
		}
	}
}
