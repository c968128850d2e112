package sim

import (
	"cmp"
	"errors"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
)

// setTenancy replaces a tenant's entry, as an operator's command does.
func (c *Cluster) setTenancy(t placement.Tenancy) {
	c.dropTenancy(t.Tenant)
	c.tenancies = append(c.tenancies, t)
	slices.SortFunc(c.tenancies, func(a, b placement.Tenancy) int { return cmp.Compare(a.Tenant, b.Tenant) })
}

// dropTenancy removes a tenant's entry, so that it shares partitions and the planner decides about
// it.
func (c *Cluster) dropTenancy(name keyspace.Tenant) {
	c.tenancies = slices.DeleteFunc(c.tenancies, func(t placement.Tenancy) bool { return t.Tenant == name })
}

func (c *Cluster) checkAboutTenant(step placement.Step) error {
	switch t, listed := c.snapshot.TenancyOf(step.Tenant); {
	case t.Named || t.Pin == placement.PinnedShared || t.Pin == placement.PinnedIsolated && step.Action == placement.Rejoin:
		return errors.New("it overrules an operator")
	case step.Action == placement.Rejoin:
		return unless(listed, "it changes nothing")
	case listed && slices.Equal(t.Nodes, step.Nodes):
		return errors.New("it changes nothing")
	case len(step.Nodes) > 0:
		return c.snapshot.CheckDedicatedNodes(step.Tenant, step.Nodes)
	}
	return nil
}

func (c *Cluster) applyAboutTenant(step placement.Step) {
	if step.Action == placement.Rejoin {
		c.dropTenancy(step.Tenant)
		return
	}
	t, _ := c.snapshot.TenancyOf(step.Tenant)
	c.setTenancy(placement.Tenancy{Tenant: step.Tenant, Pin: t.Pin, Nodes: step.Nodes})
}
