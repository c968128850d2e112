package hotspot

import "github.com/heatsink-kv/heatsink/internal/slicex"

const (
	// BigShare is the share of the cluster's load, or of its data, that makes a tenant big.
	BigShare = 0.4
	// In a large cluster a tenant is big sooner: once it fills bigNodes nodes, if it is also
	// bigFactor times as busy as the other tenants are on average.
	bigNodes  = 3
	bigFactor = 2
	// The other tenants count as idle if their heat is below this fraction of the floor.
	idleOthers = 0.02
)

// finishTenants diagnoses the tenants that crowd others. The remedy for a hot key touches that key
// alone, so a tenant is big only if it would be big without its hot keys.
func (m *merger) finishTenants(scale Scale) {
	v := m.view
	named := slicex.Sum(v.Tenants, TenantLoad.Heat)
	hotKeys := map[string]Heat{}
	for _, k := range v.Keys {
		if k.Diagnosis != "" {
			hotKeys[string(k.Address.Tenant())] += k.Recent.Heat()
		}
	}
	total := v.Total.Heat()
	for i := range v.Tenants {
		t := &v.Tenants[i]
		others := named - t.Heat()
		if len(v.Tenants) == 1 || others < idleOthers*scale.Floor {
			continue
		}
		inLargeCluster := max(bigNodes*total/Heat(max(scale.LiveNodes, 1)), bigFactor*others/Heat(len(v.Tenants)-1))
		big := max(v.Hot, min(BigShare*total, inLargeCluster))
		if t.Dominance = fraction(float64(t.Heat()), float64(big)); t.Heat()-hotKeys[t.Name] > big {
			t.Diagnosis = BigTenant
		}
	}
}

// Tenant returns the load of a tenant, which is zero unless it is among some node's busiest.
func (v *View) Tenant(name string) TenantLoad {
	if t, found := slicex.Find(v.Tenants, func(t TenantLoad) bool { return t.Name == name }); found {
		return t
	}
	return TenantLoad{Name: name}
}
