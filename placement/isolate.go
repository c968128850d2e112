package placement

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// A tenant must stay big this long, so that one burst does not isolate it.
	bigTenantTime = time.Second
	// MaxTenancies bounds the tenants that are isolated or pinned. Every node holds the list.
	MaxTenancies = 256
)

// bigTenant is one that is big, or was a moment ago, and has no tenancy.
type bigTenant struct{ since, seenAt time.Time }

// isolateTenants gives big tenants partitions, and perhaps nodes, of their own, and takes
// those back.
func (c *pass) isolateTenants() {
	for _, name := range c.findBigTenants() {
		c.isolate(name)
	}
	maps.DeleteFunc(c.memory.big, func(_ keyspace.Tenant, b bigTenant) bool { return c.since(b.seenAt) > 2*hotspot.ReportInterval })
	for _, t := range c.tenants {
		if !c.rejoin(t) {
			c.cutOut(t)
			c.grantNodes(t)
		}
	}
	c.gatherStrays()
}

func (c *pass) findBigTenants() []keyspace.Tenant {
	var big []keyspace.Tenant
	for _, load := range c.Load.Tenants {
		if load.Diagnosis == hotspot.BigTenant {
			big = append(big, keyspace.Tenant(load.Name))
		}
	}
	for _, stored := range c.Stored.Largest {
		if c.isBigBySize(stored.Tenant) && !slices.Contains(big, stored.Tenant) {
			big = append(big, stored.Tenant)
		}
	}
	return big
}

// isBigBySize wants another tenant to be in use, or there would be nobody to protect.
func (c *pass) isBigBySize(name keyspace.Tenant) bool {
	return !c.Stored.Partial && c.Stored.dominance(name, c.policy) > 1 &&
		slices.ContainsFunc(c.Load.Tenants, func(t hotspot.TenantLoad) bool { return t.Name != string(name) && t.Ops() > 0 })
}

// describeBig is empty for a tenant that is not big.
func (c *pass) describeBig(name keyspace.Tenant) string {
	if load := c.Load.Tenant(string(name)); load.Diagnosis == hotspot.BigTenant {
		return fmt.Sprintf("Tenant %s takes %s, %s of all operations, and other tenants share its nodes.", name, describe(load.Traffic), percent(load.Share))
	}
	if bytes := c.Stored.of(name); c.isBigBySize(name) {
		return fmt.Sprintf("Tenant %s holds %s, %s of all data.", name, size(bytes), percent(float64(bytes)/float64(c.Stored.Bytes)))
	}
	return ""
}

func (c *pass) isolate(name keyspace.Tenant) {
	if _, decided := c.TenancyOf(name); decided || c.policy.mode(Isolate) == Off || len(c.Tenancies) >= MaxTenancies || len(c.usable) < 2 {
		return
	}
	b, known := c.memory.big[name]
	if b.seenAt = c.Now; !known {
		b.since = c.Now
	}
	c.memory.big[name] = b
	step := tenantStep(Isolate, name, nil)
	// A cut by load would come to lie beside the one at its edge.
	if c.policy.mode(Isolate) == On && !c.isBackingOff(step) {
		for _, p := range c.overlapping(step.Range) {
			p.reserved = true
		}
	}
	if c.since(b.since) >= bigTenantTime {
		c.startRemedy(step, c.describeBig(name)+" It gets partitions of its own, led by other nodes than the rest as far as an even load allows.")
	}
}

// rejoin reports whether a tenant's isolation is to end.
func (c *pass) rejoin(t *tenant) bool {
	step := tenantStep(Rejoin, t.Tenant, nil)
	switch cool := c.since(t.warmAt); {
	case t.Pin == PinnedIsolated:
		return false
	case c.policy.mode(Isolate) != On:
		c.startRouting(step, fmt.Sprintf("Tenant %s shares partitions and nodes again, because %s.", t.Tenant, c.policy.setting(Isolate)))
	case cool >= c.policy.CoolDown && cool > 0 && !c.Stored.Partial:
		load := c.Load.Tenant(string(t.Tenant))
		c.startRouting(step, fmt.Sprintf("Tenant %s has crowded no other for %s, and now takes %s. It shares partitions and nodes again.",
			t.Tenant, span(cool), describe(load.Traffic)))
	default:
		return false
	}
	return true
}

// cutOut splits the partitions that reach past a tenant's edges.
func (c *pass) cutOut(t *tenant) {
	if t.cut || !c.allowsFor(t, Split) {
		return
	}
	r := keyspace.TenantRange(t.Tenant)
	for _, p := range c.overlapping(r) {
		step := p.newStep(Split)
		step.Diagnosis = t.diagnosis()
		step.SplitAt = cutting(p.Range, r.Start, r.End)
		if len(step.SplitAt) == 0 {
			continue
		}
		if p.step == nil && p.leader != nil && !p.Merging && len(p.voters) == len(p.Replicas) {
			c.startCut(p, t, step)
		}
		p.reserved = true
	}
}

// startCut also divides the tenant by load, if that is plainly due. Waiting for its own
// partition to be measured would leave its node swamped for seconds more.
func (c *pass) startCut(p *part, t *tenant, step Step) {
	var inner []keyspace.Address
	if c.policy.mode(Split) == On && !p.blind && p.load.sum() > float64(c.policy.HotFloor) && c.isOversized(p) {
		byLoad, _ := c.chooseCuts(p, p.leader, answered, c.coolest(p.leader))
		inner = cutting(keyspace.TenantRange(t.Tenant), byLoad.at...)
	}
	also := ""
	if len(inner) > 0 {
		also = fmt.Sprintf(", and the tenant's part of it by load into %d pieces, since no node has room for its %s", len(inner)+1, c.traffic(p))
		step.SplitAt = slices.Sorted(slices.Values(slices.Concat(step.SplitAt, inner)))
	}
	if c.start(p, step, "Tenant %s is isolated, and partition %d reaches past it. Splitting that at the tenant's edge%s.", t.Tenant, p.ID, also) {
		for _, at := range inner {
			c.memory.cutAt[at] = c.Now
		}
	}
}

// explainTenant is empty for a tenant that is neither big, isolated nor pinned.
func (c *pass) explainTenant(name keyspace.Tenant) string {
	if at := slices.IndexFunc(c.tenants, func(t *tenant) bool { return t.Tenant == name }); at >= 0 {
		return c.explainIsolated(c.tenants[at])
	}
	big := c.describeBig(name)
	switch _, pinned := c.TenancyOf(name); {
	case pinned:
		return sentences(big, fmt.Sprintf("An operator keeps tenant %s from being isolated.", name))
	case big == "":
		return ""
	case c.policy.mode(Isolate) != On:
		return fmt.Sprintf("%s It is a big-tenant, but is not isolated, because %s.", big, c.policy.setting(Isolate))
	case len(c.usable) < 2:
		return big + " It is a big-tenant, but is not isolated, because there is no other node."
	case len(c.Tenancies) >= MaxTenancies:
		return fmt.Sprintf("%s It is a big-tenant, but %d tenants are isolated or pinned already, which is the limit.", big, MaxTenancies)
	}
	return big + " It is a big-tenant, and is about to be isolated."
}

func (c *pass) explainIsolated(t *tenant) string {
	var state, nodes string
	switch cool := c.since(t.warmAt); {
	case t.Pin == PinnedIsolated:
		state = fmt.Sprintf("An operator has isolated tenant %s.", t.Tenant)
	case cool == 0:
		state = fmt.Sprintf("Tenant %s is isolated as a big-tenant, until it has crowded no other for %s.", t.Tenant, span(c.policy.CoolDown))
	default:
		state = fmt.Sprintf("Tenant %s is still isolated. It has cooled, and rejoins in %s if it stays so.", t.Tenant, span(max(c.policy.CoolDown-cool, 0)))
	}
	switch {
	case !t.cut && !c.allowsFor(t, Split):
		nodes = fmt.Sprintf("It has no partitions of its own, because %s.", c.policy.setting(Split))
	case len(t.Nodes) > 0:
		nodes = fmt.Sprintf("It has %s to itself.", reason.NodeList(t.Nodes))
	case t.note != "":
		nodes = fmt.Sprintf("It has no nodes of its own, because %s.", t.note)
	}
	if len(t.leadNodes) > 0 {
		nodes = sentences(nodes, fmt.Sprintf("Its leaders are kept on %s, and the other tenants' elsewhere, as far as an even load allows.", reason.NodeList(t.leadNodes)))
	}
	return sentences(state, nodes)
}
