package goal

import (
	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// funnelWrites has the other nodes gather the writes of a write-hot key, so that its leader can
// apply many at a time.
type funnelWrites struct {
	idle
	writes *watchWrites
}

func (g funnelWrites) Act(c *model.Cluster, plan *model.Plan) {
	if whyNotFunnel(c) != nil {
		return
	}
	room := placement.MaxFunnelledKeys - len(c.Funnelled)
	for _, key := range c.Load.Keys {
		w := g.writes.keys[key.Address]
		if w == nil || w.hotSince.IsZero() {
			continue
		}
		p := c.Owner(key.Address)
		if p == nil || p.IsSystem() {
			continue
		}
		// Summing the Adds may be about to take most of the partition's load away.
		if c.Policy.IsOn(placement.FunnelWrites) && key.Recent.Adds > p.Heat()/2 && c.Since(w.funnelledSince) < placement.SettleTime {
			plan.Freeze(p)
		}
		if !w.funnelledSince.IsZero() {
			continue
		}
		if room--; room < 0 || key.FunnelledBy == 0 && c.Since(w.hotSince) < hotKeyTime {
			continue
		}
		step, why := p.NewStep(placement.FunnelWrites), hotKey(c, key, p)
		if step.Key, step.Diagnosis = key.Address, hotspot.WriteHotKey; key.Recent.Adds > key.Recent.Writes/2 {
			step.Diagnosis = hotspot.WriteHotCounter
		}
		why.Writes, why.Reflex, why.Advice = true, key.FunnelledBy, adviceOnConflicts(key.Recent)
		plan.StartRemedy(step, why)
	}
}

// whyNotFunnel returns nil if another key can be funnelled, or could be in Observe mode.
func whyNotFunnel(c *model.Cluster) reason.Reason {
	switch {
	case c.Policy.IsOff(placement.FunnelWrites):
		return c.Policy.Setting(placement.FunnelWrites)
	case len(c.Usable()) < 2:
		return reason.NoNodeToGather
	case len(c.Funnelled) >= placement.MaxFunnelledKeys:
		return reason.FunnelLimit{Keys: placement.MaxFunnelledKeys}
	}
	return nil
}

// adviceOnConflicts returns nil unless most writes fail their condition.
func adviceOnConflicts(t hotspot.Traffic) reason.Reason {
	if t.Conflicts <= t.Writes/2 {
		return nil
	}
	return reason.Conflicts{Share: reason.Share(t.Conflicts / t.Writes)}
}

func (g funnelWrites) Undo(c *model.Cluster, plan *model.Plan) {
	for _, key := range c.Funnelled {
		step := keyStep(c, placement.Release, key, hotspot.WriteHotKey)
		step.Releases = placement.FunnelWrites
		release(c, plan, placement.FunnelWrites, step,
			reason.Released{Key: key, Writes: true, Now: hotspot.Heat(c.Load.Key(key).Recent.Writes), For: c.Since(g.writes.keys[key].warmAt)})
	}
}

func (g funnelWrites) Explain(c *model.Cluster, key keyspace.Address) string {
	w := g.writes.keys[key]
	if node := c.Load.Key(key).FunnelledBy; node != 0 && (w == nil || w.funnelledSince.IsZero()) {
		text := reason.Sprintf("Node %s saw its writes take much of its own load, and funnels them by reflex (funnel-writes) for as long as that lasts.", node)
		return reason.Join(text, reason.Plain(adviceOnConflicts(c.Load.Key(key).Recent)))
	}
	if w == nil {
		return ""
	}
	var text string
	switch why := whyNotFunnel(c); {
	case !w.funnelledSince.IsZero() && w.warmAt.Equal(c.Now):
		text = reason.Sprintf("Other nodes gather its writes (funnel-writes), until it has been cool for %s.", c.Policy.CoolDown)
	case !w.funnelledSince.IsZero():
		text = reason.Sprintf("Other nodes still gather its writes (funnel-writes). It has cooled, and is released in %s if it stays so.", coolDownLeft(c, w.warmAt))
	case w.hotSince.IsZero():
	case why != nil:
		text = reason.Sprintf("Its writes are not funnelled, because %s.", why)
	case !c.Policy.IsOn(placement.FunnelWrites):
		text = reason.Sprintf("Its writes are not funnelled, because %s.", c.Policy.Setting(placement.FunnelWrites))
	default:
		text = "Its writes are about to be funnelled."
	}
	return reason.Join(text, reason.Plain(adviceOnConflicts(c.Load.Key(key).Recent)))
}
