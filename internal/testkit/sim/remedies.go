package sim

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
)

// remedies holds the remedies in force that change where requests go, and no partition.
type remedies struct {
	spreadKeys   []keyspace.Address
	spreadRanges []keyspace.Range
	funnelled    []keyspace.Address
	salts        map[keyspace.Address]placement.SaltedKey // by the counter's own key
	tenancies    []placement.Tenancy
}

// check returns an error for a step about a key or a range that a real cluster would refuse.
func (r *remedies) check(step placement.Step) error {
	salt, salted := r.salts[step.Key]
	inForce := slices.Contains(r.spreadKeys, step.Key) || step.Key == "" && slices.Contains(r.spreadRanges, step.Range)
	switch {
	case step.Action == placement.Salt:
		return unless(!salted && step.Lanes >= 2 && step.Lanes <= keyspace.MaxStripes, "it cannot be salted so")
	case step.Action == placement.Unsalt:
		return unless(salted && !salt.ByOperator, "it has no salt of the planner's")
	case isAboutFunnel(step):
		inForce = slices.Contains(r.funnelled, step.Key)
	}
	return unless(inForce == (step.Action == placement.Release), "it changes nothing")
}

func isAboutFunnel(step placement.Step) bool {
	return step.Action == placement.FunnelWrites || step.Releases == placement.FunnelWrites
}

func (r *remedies) apply(step placement.Step) {
	switch starts := step.Action != placement.Release; {
	case step.Action == placement.Isolate:
		r.setTenancy(placement.Tenancy{Tenant: step.Tenant, Pin: r.dropTenancy(step.Tenant).Pin, Nodes: step.Nodes})
	case step.Action == placement.Rejoin:
		r.dropTenancy(step.Tenant)
	case step.Action == placement.Salt:
		r.salt(step.Key, step.Lanes, false)
	case step.Action == placement.Unsalt:
		delete(r.salts, step.Key)
	case isAboutFunnel(step):
		r.funnelled = with(r.funnelled, step.Key, starts)
	case step.Key != "":
		r.spreadKeys = with(r.spreadKeys, step.Key, starts)
	default:
		r.spreadRanges = with(r.spreadRanges, step.Range, starts)
	}
}

func with[T comparable](set []T, member T, in bool) []T {
	set = slices.DeleteFunc(set, func(t T) bool { return t == member })
	if in {
		set = append(set, member)
	}
	return set
}

// setTenancy replaces a tenant's entry, as an operator's command does.
func (r *remedies) setTenancy(t placement.Tenancy) {
	r.dropTenancy(t.Tenant)
	r.tenancies = append(r.tenancies, t)
	slices.SortFunc(r.tenancies, func(a, b placement.Tenancy) int { return cmp.Compare(a.Tenant, b.Tenant) })
}

// dropTenancy removes a tenant's entry and returns it, or returns the zero value if there is none.
func (r *remedies) dropTenancy(name keyspace.Tenant) (dropped placement.Tenancy) {
	if at := slices.IndexFunc(r.tenancies, func(t placement.Tenancy) bool { return t.Tenant == name }); at >= 0 {
		dropped = r.tenancies[at]
		r.tenancies = slices.Delete(r.tenancies, at, at+1)
	}
	return dropped
}

// salt spreads a counter over stripes.
func (r *remedies) salt(home keyspace.Address, stripes int, byOperator bool) {
	r.salts[home] = placement.SaltedKey{Address: home, Stripes: stripes, State: placement.Salted, ByOperator: byOperator}
}

func (r *remedies) saltsIn(p *partition) []placement.SaltedKey {
	salts := slicex.Filter(slices.Collect(maps.Values(r.salts)), func(s placement.SaltedKey) bool { return p.Range.Contains(s.Address) })
	slices.SortFunc(salts, func(a, b placement.SaltedKey) int { return cmp.Compare(a.Address, b.Address) })
	return salts
}
