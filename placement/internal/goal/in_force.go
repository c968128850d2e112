package goal

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
)

// keeper is a goal whose remedies stay in force until it undoes them.
type keeper interface {
	inForce(*model.Cluster) []placement.Remedy
}

// InForce returns the remedies that were in force at the goals' last pass, which was over a cluster.
func InForce(goals []Goal, c *model.Cluster) (all []placement.Remedy) {
	for _, g := range goals {
		if k, ok := g.(keeper); ok {
			all = append(all, k.inForce(c)...)
		}
	}
	return all
}

// endAfter returns when a remedy ends that was last needed at a time, or zero if it is still needed.
func endAfter(c *model.Cluster, warmAt time.Time) time.Time {
	if warmAt.IsZero() || warmAt.Equal(c.Now) {
		return time.Time{}
	}
	return warmAt.Add(c.Policy.CoolDown)
}

func (g *spreadReads) inForce(c *model.Cluster) (all []placement.Remedy) {
	for _, spread := range allSpread(c) {
		remedy := placement.Remedy{Action: placement.SpreadReads, Key: spread.Start, Ends: endAfter(c, g.warmAt[spread])}
		if spread.End != "" {
			remedy.Key, remedy.Range = "", spread
		}
		all = append(all, remedy)
	}
	for _, key := range c.Load.Keys {
		if key.SpreadBy != 0 && !slices.Contains(c.SpreadKeys, key.Address) {
			all = append(all, placement.Remedy{Action: placement.SpreadReads, Key: key.Address, ByReflex: true})
		}
	}
	return all
}

func (g funnelWrites) inForce(c *model.Cluster) (all []placement.Remedy) {
	for _, key := range c.Funnelled {
		all = append(all, placement.Remedy{Action: placement.FunnelWrites, Key: key, Ends: endAfter(c, g.writes.keys[key].warmAt)})
	}
	for _, key := range c.Load.Keys {
		if key.FunnelledBy != 0 && !slices.Contains(c.Funnelled, key.Address) {
			all = append(all, placement.Remedy{Action: placement.FunnelWrites, Key: key.Address, ByReflex: true})
		}
	}
	return all
}

func (g *saltCounters) inForce(c *model.Cluster) (all []placement.Remedy) {
	for _, key := range slices.Sorted(c.SaltedKeys()) {
		switch salt := c.Salt(key); {
		case !salt.IsStriped():
		case salt.ByOperator:
			all = append(all, placement.Remedy{Action: placement.Salt, Key: key, ByOperator: true})
		default:
			all = append(all, placement.Remedy{Action: placement.Salt, Key: key, Ends: endAfter(c, g.counters[key].neededAt)})
		}
	}
	return all
}

func (*isolateTenants) inForce(c *model.Cluster) (all []placement.Remedy) {
	for _, t := range c.Tenants() {
		all = append(all, placement.Remedy{Action: placement.Isolate, Tenant: t.Tenant, ByOperator: t.Pin == placement.PinnedIsolated, Ends: endAfter(c, t.WarmAt())})
	}
	return all
}
