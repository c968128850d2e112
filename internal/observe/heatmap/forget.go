package heatmap

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// reportLag is how long after a call the nodes' reports may still name its key.
const reportLag = 10 * time.Second

// Forget drops the keys of a tenant that was deleted at a time, and those of its numbered tenants.
// Their load stays on the map, under the tenant's name alone.
func (h *History) Forget(tenant keyspace.Tenant, deleted time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.forgotten == nil {
		h.forgotten = map[keyspace.Tenant]time.Time{}
	}
	until := deleted.Add(reportLag)
	h.forgotten[tenant] = until
	for i, s := range h.samples {
		if s.time.After(until) {
			break
		}
		if stripped, changed := s.withoutKeys(ownedBy(tenant)); changed {
			h.samples[i], h.stored.urgent = stripped, true
			h.stored.touch(s)
		}
	}
}

// withoutForgotten takes the keys of the tenants that have just been deleted out of a new sample. The caller holds mu.
func (h *History) withoutForgotten(sample Sample) Sample {
	for tenant, until := range h.forgotten {
		if sample.time.After(until) {
			delete(h.forgotten, tenant)
		} else {
			sample, _ = sample.withoutKeys(ownedBy(tenant))
		}
	}
	return sample
}

func ownedBy(owner keyspace.Tenant) func(keyspace.Tenant) bool {
	return func(tenant keyspace.Tenant) bool {
		its, _ := tenant.Owner()
		return tenant == owner || its == owner
	}
}

// withoutKeys returns a copy in which the addresses of some tenants name only the tenant, and reports whether it differs.
func (s Sample) withoutKeys(chosen func(keyspace.Tenant) bool) (_ Sample, changed bool) {
	hasKey := func(a keyspace.Address) bool {
		has := a.Whole() && len(a) > len(a.Tenant())+2 && chosen(a.Tenant()) // two bytes lie between tenant and key
		changed = changed || has
		return has
	}
	strip := func(points []Point) []Point {
		return slicex.Map(points, func(p Point) Point {
			if hasKey(p.Address) {
				p.Address = keyspace.TenantRange(p.Address.Tenant()).Start
			}
			return p
		})
	}
	s.points, s.peaks = strip(s.points), slicex.Map(s.peaks, strip)
	s.hotKeys = slices.DeleteFunc(slices.Clone(s.hotKeys), func(p Point) bool { return hasKey(p.Address) })
	s.marks = slicex.Map(s.marks, func(m mark) mark {
		if hasKey(m.about.Start) {
			m.about.Start = keyspace.TenantRange(m.about.Start.Tenant()).Start
		}
		if hasKey(m.about.End) {
			m.about.End = keyspace.TenantRange(m.about.End.Tenant()).End
		}
		return m
	})
	return s, changed
}
