package usage

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Size is how much a tenant stores, counting one replica.
type Size struct{ Bytes, Keys int64 }

// Sizes sums the newest size estimate of each partition. The zero value is ready. It is not safe for
// concurrent use.
type Sizes struct {
	estimates []*peerpb.SizeEstimate // in order, and none overlaps another
	totals    map[keyspace.Tenant]Size
	bytes     int64
	// largest is nil when it has to be worked out again.
	largest []keyspace.Tenant
}

func covered(c *peerpb.SizeEstimate) keyspace.Range {
	return keyspace.Range{Start: keyspace.Address(c.GetStart()), End: keyspace.Address(c.GetEnd())}
}

// Take replaces the size estimates that a new one overlaps, unless the new one predates a split or
// merge. After a split, one half is therefore missing until its own estimate arrives.
func (s *Sizes) Take(estimate *peerpb.SizeEstimate) {
	r := covered(estimate)
	if r.Empty() {
		return
	}
	from := sort.Search(len(s.estimates), func(i int) bool { return string(s.estimates[i].GetEnd()) > string(r.Start) })
	to := sort.Search(len(s.estimates), func(i int) bool { return string(s.estimates[i].GetStart()) >= string(r.End) })
	replaced := s.estimates[from:to]
	if slices.ContainsFunc(replaced, func(old *peerpb.SizeEstimate) bool { return covered(old) != r && old.GetEpoch() > estimate.GetEpoch() }) {
		return
	}
	for _, old := range replaced {
		s.add(old, -1)
	}
	s.add(estimate, 1)
	s.estimates, s.largest = slices.Replace(s.estimates, from, to, estimate), nil
}

func (s *Sizes) add(estimate *peerpb.SizeEstimate, sign int64) {
	if s.totals == nil {
		s.totals = map[keyspace.Tenant]Size{}
	}
	for _, row := range estimate.GetTenants() {
		tenant := keyspace.Tenant(row.GetTenant())
		size := s.totals[tenant]
		s.bytes += sign * row.GetSizeBytes()
		if s.totals[tenant] = (Size{size.Bytes + sign*row.GetSizeBytes(), size.Keys + sign*row.GetKeys()}); s.totals[tenant] == (Size{}) {
			delete(s.totals, tenant)
		}
	}
}

// Of returns the size of one tenant.
func (s *Sizes) Of(tenant keyspace.Tenant) Size { return s.totals[tenant] }

// Bytes returns the sum over all tenants.
func (s *Sizes) Bytes() int64 { return s.bytes }

// Largest returns the few largest tenants, the largest first. The list must not be changed.
func (s *Sizes) Largest() []keyspace.Tenant {
	const few = 16
	if s.largest != nil {
		return s.largest
	}
	for tenant := range s.totals {
		at, _ := slices.BinarySearchFunc(s.largest, tenant, func(a, b keyspace.Tenant) int {
			return cmp.Or(cmp.Compare(s.totals[b].Bytes, s.totals[a].Bytes), cmp.Compare(a, b))
		})
		if at < few {
			s.largest = slices.Insert(s.largest[:min(len(s.largest), few-1)], at, tenant)
		}
	}
	return s.largest
}

// All returns the size of each tenant that has keys.
func (s *Sizes) All() map[keyspace.Tenant]Size { return maps.Clone(s.totals) }

// Complete reports whether every partition has a size estimate.
func (s *Sizes) Complete() bool {
	at := keyspace.UserRange.Start
	for _, estimate := range s.estimates {
		if string(estimate.GetStart()) != string(at) {
			return false
		}
		at = keyspace.Address(estimate.GetEnd())
	}
	return at == keyspace.UserRange.End
}
