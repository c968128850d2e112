package goal

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// A tenant must stay big for bigTenantTime, so that one burst does not isolate it.
// One that came with a surge counts that time from the surge.
const bigTenantTime = model.SurgeWait

// isolateTenants gives a big tenant partitions of its own, and dedicated nodes if its load earns them.
// It ends the isolation once the tenant has cooled.
type isolateTenants struct {
	idle
	// big holds the tenants that are big, or were a moment ago, and are not isolated yet.
	big map[keyspace.Tenant]bigTenant
	// dedications has an entry for each isolated tenant.
	dedications map[keyspace.Tenant]*dedication
}

type bigTenant struct{ since, seenAt time.Time }

func newIsolateTenants() *isolateTenants {
	return &isolateTenants{big: map[keyspace.Tenant]bigTenant{}}
}

func (g *isolateTenants) Watch(c *model.Cluster) {
	old := g.dedications
	g.dedications = map[keyspace.Tenant]*dedication{}
	for _, t := range c.Tenants() {
		g.dedications[t.Tenant] = cmp.Or(old[t.Tenant], new(dedication))
		g.dedications[t.Tenant].watch(c, t)
	}
}

func (g *isolateTenants) Act(c *model.Cluster, plan *model.Plan) {
	for _, name := range findBigTenants(c) {
		g.isolate(c, plan, name)
	}
	maps.DeleteFunc(g.big, func(_ keyspace.Tenant, b bigTenant) bool { return c.Since(b.seenAt) > 2*hotspot.ReportInterval })
	justChanged := false
	for _, t := range c.Tenants() {
		d := g.dedications[t.Tenant]
		if !rejoin(c, plan, t) {
			if !t.IsSplitOff() && allowsFor(c, t, placement.Split) {
				splitAtEdgesOf(c, plan, t.Tenant, diagnosisFor(t))
			}
			d.adjust(c, plan, t)
		}
		justChanged = justChanged || c.Since(d.changedAt) < regroupTime
	}
	moveMisplaced(c, plan, justChanged)
}

func findBigTenants(c *model.Cluster) (big []keyspace.Tenant) {
	for _, load := range c.Load.Tenants {
		if load.Diagnosis == hotspot.BigTenant {
			big = append(big, keyspace.Tenant(load.Name))
		}
	}
	for _, stored := range c.Stored.Largest {
		if isBigBySize(c, stored.Tenant) && !slices.Contains(big, stored.Tenant) {
			big = append(big, stored.Tenant)
		}
	}
	return big
}

// isBigBySize is false unless another tenant is in use, because there would be nobody to protect.
func isBigBySize(c *model.Cluster, name keyspace.Tenant) bool {
	return !c.Stored.Partial && c.SizeDominance(name) > 1 &&
		slices.ContainsFunc(c.Load.Tenants, func(t hotspot.TenantLoad) bool { return t.Name != string(name) && t.Ops() > 0 })
}

// whyBig returns nil for a tenant that is not big.
func whyBig(c *model.Cluster, name keyspace.Tenant) reason.Reason {
	if load := c.Load.Tenant(string(name)); load.Diagnosis == hotspot.BigTenant {
		return reason.BigTenant{Tenant: name, Traffic: load.Traffic, Share: reason.Share(load.Share)}
	}
	if bytes := c.Stored.Of(name); isBigBySize(c, name) {
		return reason.BigTenant{Tenant: name, Size: reason.Bytes(bytes), Share: reason.Share(float64(bytes) / float64(c.Stored.Bytes))}
	}
	return nil
}

func (g *isolateTenants) isolate(c *model.Cluster, plan *model.Plan, name keyspace.Tenant) {
	if _, decided := c.TenancyOf(name); decided || c.Policy.IsOff(placement.Isolate) || len(c.Tenancies) >= placement.MaxTenancies || len(c.Usable()) < 2 {
		return
	}
	b := bigTenant{since: cmp.Or(g.big[name].since, c.Now), seenAt: c.Now}
	g.big[name] = b
	step := tenantStep(placement.Isolate, name, nil)
	due := c.Since(b.since) >= bigTenantTime || c.IsSurging() && c.IncidentAge() >= bigTenantTime
	// The split need not wait until the isolation is stored, which takes long on a starved node.
	if due && plan.StartRemedy(step, reason.Isolated{Big: whyBig(c, name)}) && c.Policy.IsOn(placement.Split) {
		splitAtEdgesOf(c, plan, name, hotspot.BigTenant)
	}
	// A split for load now would leave a boundary just beside the one at the tenant's edge.
	if c.Policy.IsOn(placement.Isolate) && !plan.IsBackingOff(step) {
		for _, p := range c.Overlapping(step.Range) {
			plan.Reserve(p)
		}
	}
}

// rejoin ends a tenant's isolation if that is due, and reports whether it is.
func rejoin(c *model.Cluster, plan *model.Plan, t *model.Tenant) bool {
	why := reason.Rejoined{Tenant: t.Tenant, For: c.Since(t.WarmAt()), Traffic: c.Load.Tenant(string(t.Tenant)).Traffic}
	switch {
	case t.Pin == placement.PinnedIsolated:
		return false
	case !c.Policy.IsOn(placement.Isolate):
		why.Setting = c.Policy.Setting(placement.Isolate)
	case why.For < c.Policy.CoolDown || why.For <= 0 || c.Stored.Partial:
		return false
	}
	plan.StartRouting(tenantStep(placement.Rejoin, t.Tenant, nil), why)
	return true
}

// splitAtEdgesOf splits the partitions that reach past a tenant's edges.
func splitAtEdgesOf(c *model.Cluster, plan *model.Plan, name keyspace.Tenant, diagnosis hotspot.Diagnosis) {
	r := keyspace.TenantRange(name)
	for _, p := range c.Overlapping(r) {
		step := splitStep(p, diagnosis, r.Start, r.End)
		if len(step.SplitAt) == 0 {
			continue
		}
		if p.Step() == nil && p.Leader() != nil && !p.Merging && p.HasOnlyVoters() {
			byLoad := inside(r, urgentSplitKeys(c, plan, p))
			step.SplitAt = slices.Sorted(slices.Values(slices.Concat(step.SplitAt, byLoad)))
			shares := sharesAt(loadProfile(c, p), step.SplitAt)
			if len(byLoad) > 0 {
				step.Leaders = firstLeaders(c, p, shares)
			}
			if plan.Start(p, step, reason.SplitAtTenant{Tenant: name, Partition: p.ID, Pieces: len(byLoad) + 1, Traffic: trafficOf(c, p)}) && len(byLoad) > 0 {
				plan.MarkSplitForLoad(p, step.SplitAt, shares)
			}
		}
		plan.Reserve(p)
	}
}

// urgentSplitKeys returns where to split a partition for load as well, if that is plainly due. Waiting
// for the tenant's new partition to be measured would leave its node swamped for seconds more.
func urgentSplitKeys(c *model.Cluster, plan *model.Plan, p *model.Partition) []keyspace.Address {
	if !c.Policy.IsOn(placement.Split) || p.IsUnreported() || p.Load().Sum() <= float64(c.Policy.HotFloor) || !isOversized(c, p) {
		return nil
	}
	split, _ := newRelief(c, plan, p.Leader()).chooseSplit(p, model.Answered)
	return split.keys
}

// diagnosisFor returns the diagnosis of the steps for a tenant. Those that an operator asked for have none.
func diagnosisFor(t *model.Tenant) hotspot.Diagnosis {
	if t.Pin == placement.PinnedIsolated {
		return ""
	}
	return hotspot.BigTenant
}

// allowsFor reports whether a remedy may be used to isolate a tenant.
func allowsFor(c *model.Cluster, t *model.Tenant, remedy placement.Action) bool {
	return t.Pin == placement.PinnedIsolated || c.Policy.IsOn(placement.Isolate) && c.Policy.IsOn(remedy)
}

func tenantStep(action placement.Action, name keyspace.Tenant, nodes []keyspace.NodeID) placement.Step {
	return placement.Step{Action: action, Tenant: name, Range: keyspace.TenantRange(name), Nodes: nodes, Diagnosis: hotspot.BigTenant}
}

func (g *isolateTenants) Explain(c *model.Cluster, key keyspace.Address) string {
	name := key.Tenant()
	if at := slices.IndexFunc(c.Tenants(), func(t *model.Tenant) bool { return t.Tenant == name }); at >= 0 {
		return g.explainIsolated(c, c.Tenants()[at])
	}
	big := whyBig(c, name)
	switch _, pinned := c.TenancyOf(name); {
	case pinned:
		return reason.Join(reason.Plain(big), reason.Sprintf("An operator keeps tenant %s from being isolated.", name))
	case big == nil:
		return ""
	case !c.Policy.IsOn(placement.Isolate):
		return reason.Sprintf("%s It is a big-tenant, but is not isolated, because %s.", big, c.Policy.Setting(placement.Isolate))
	case len(c.Usable()) < 2:
		return reason.Sprintf("%s It is a big-tenant, but is not isolated, because there is no other node.", big)
	case len(c.Tenancies) >= placement.MaxTenancies:
		return reason.Sprintf("%s It is a big-tenant, but %s tenants are isolated or pinned already, which is the limit.", big, placement.MaxTenancies)
	}
	return reason.Sprintf("%s It is a big-tenant, and is about to be isolated.", big)
}

func (g *isolateTenants) explainIsolated(c *model.Cluster, t *model.Tenant) string {
	var state, nodes string
	switch {
	case t.Pin == placement.PinnedIsolated:
		state = reason.Sprintf("An operator has isolated tenant %s.", t.Tenant)
	case t.WarmAt().Equal(c.Now):
		state = reason.Sprintf("Tenant %s is isolated as a big-tenant, until it has crowded no other for %s.", t.Tenant, c.Policy.CoolDown)
	default:
		state = reason.Sprintf("Tenant %s is still isolated. It has cooled, and rejoins in %s if it stays so.", t.Tenant, coolDownLeft(c, t.WarmAt()))
	}
	switch whyNone := g.dedications[t.Tenant].whyNone; {
	case !t.IsSplitOff() && !allowsFor(c, t, placement.Split):
		nodes = reason.Sprintf("It has no partitions of its own, because %s.", c.Policy.Setting(placement.Split))
	case len(t.Nodes) > 0:
		nodes = reason.Sprintf("It has %s to itself.", t.Nodes)
	case whyNone != nil:
		nodes = reason.Sprintf("It has no nodes of its own, because %s.", whyNone)
	}
	return reason.Join(state, nodes)
}
