package placement

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// MaxFunnelledKeys bounds a list that every node holds.
const MaxFunnelledKeys = 128

// writtenKey is what the planner remembers of a key that is write-hot, funnelled or salted.
type writtenKey struct {
	// hotSince is zero while its writes are not hot.
	hotSince time.Time
	// funnelledAt is when it was first seen funnelled, and zero while it is not.
	funnelledAt time.Time
	// warmAt is when its writes were last too warm to release.
	warmAt time.Time
	salting
}

// isWriteHot also holds for a key that is read still more than it is written.
func (c *pass) isWriteHot(key hotspot.KeyLoad) bool {
	return key.Diagnosis == hotspot.WriteHotKey || key.Diagnosis == hotspot.WriteHotCounter || key.Recent.WriteHeat() > c.Load.Hot
}

func writeDiagnosis(t hotspot.Traffic) hotspot.Diagnosis {
	if t.Adds > t.Writes/2 {
		return hotspot.WriteHotCounter
	}
	return hotspot.WriteHotKey
}

// written returns the memory of a key, which is made if there is none.
func (c *pass) written(address keyspace.Address) *writtenKey {
	if c.memory.written[address] == nil {
		c.memory.written[address] = &writtenKey{warmAt: c.Now}
	}
	return c.memory.written[address]
}

func (c *pass) watchWrites() {
	for _, key := range c.Load.Keys {
		if c.isWriteHot(key) {
			c.written(key.Address)
		}
	}
	for _, address := range c.Funnelled {
		c.written(address)
	}
	maps.DeleteFunc(c.memory.written, func(address keyspace.Address, w *writtenKey) bool {
		key, funnelled := c.Load.Key(address), slices.Contains(c.Funnelled, address)
		w.hotSince, w.funnelledAt = c.heldSince(w.hotSince, c.isWriteHot(key)), c.heldSince(w.funnelledAt, funnelled)
		// With no reports at all, nothing is known to have cooled.
		if c.isWriteHot(key) || key.Recent.WriteHeat() >= c.Load.Hot/2 || len(c.Load.Nodes) == 0 {
			w.warmAt = c.Now
		}
		return !funnelled && c.salts[address] == nil && c.since(w.warmAt) > time.Minute
	})
}

// heldSince returns since when a condition has held, or the zero time if it does not.
func (c *pass) heldSince(since time.Time, holds bool) time.Time {
	switch {
	case !holds:
		return time.Time{}
	case since.IsZero():
		return c.Now
	}
	return since
}

func (c *pass) funnelKeys() {
	room := MaxFunnelledKeys - len(c.Funnelled)
	for _, key := range c.Load.Keys {
		w := c.memory.written[key.Address]
		if w == nil || w.hotSince.IsZero() || c.whyNotFunnel() != "" {
			continue
		}
		p := c.owner(key.Address)
		if p == nil || p.isSystem() {
			continue
		}
		// Summing may be about to take most of the load away.
		if c.policy.mode(FunnelWrites) == On && key.Recent.Adds > p.heat/2 && c.since(w.funnelledAt) < SettleTime {
			c.holdStill(p)
		}
		if !w.funnelledAt.IsZero() {
			continue
		}
		if room--; room < 0 || c.since(w.hotSince) < hotKeyTime {
			continue
		}
		step := p.newStep(FunnelWrites)
		step.Key, step.Diagnosis = key.Address, writeDiagnosis(key.Recent)
		c.startRemedy(step, fmt.Sprintf(
			"%s No split can divide one key, so the other nodes will gather its writes, and node %d will apply them in order, many at a time.%s",
			c.describeHotKey(key), p.Leader, adviseOnConflicts(key.Recent)))
	}
}

func (c *pass) whyNotFunnel() string {
	switch {
	case c.policy.mode(FunnelWrites) == Off:
		return c.policy.setting(FunnelWrites)
	case len(c.usable) < 2:
		return "there is no other node to gather them"
	case len(c.Funnelled) >= MaxFunnelledKeys:
		return fmt.Sprintf("%d keys are funnelled already, which is the limit", MaxFunnelledKeys)
	}
	return ""
}

func (c *pass) describeHotKey(key hotspot.KeyLoad) string {
	return fmt.Sprintf("Key %s takes %s, %s of all operations, and anything above %s a second is hot.",
		brief(key.Address), describe(key.Recent), percent(key.Share), number(float64(c.Load.Hot)))
}

// adviseOnConflicts is empty unless failing writes are the heat, which no remedy cures.
func adviseOnConflicts(t hotspot.Traffic) string {
	if t.Conflicts <= t.Writes/2 {
		return ""
	}
	return fmt.Sprintf(" %s of its writes fail their if_version, so most of the heat is callers trying again. "+
		"If the value is a number, Increment with min or max does the same in one call, and never has to be repeated.", percent(t.Conflicts/t.Writes))
}

func (c *pass) releaseFunnels() {
	for _, address := range c.Funnelled {
		key := c.Load.Key(address)
		step := c.keyStep(Release, address)
		step.Releases, step.Diagnosis = FunnelWrites, hotspot.WriteHotKey
		switch cool := c.since(c.written(address).warmAt); {
		case c.policy.mode(FunnelWrites) != On:
			c.startRouting(step, fmt.Sprintf("Writes of key %s go straight to the leader again, because %s.", brief(address), c.policy.setting(FunnelWrites)))
		case cool >= c.policy.CoolDown:
			c.startRouting(step, fmt.Sprintf("Writes of key %s have stayed below %s a second for %s, and are now at %s. They go straight to the leader again.",
				brief(address), number(float64(c.Load.Hot/2)), span(cool), number(key.Recent.Writes)))
		}
	}
}

func (c *pass) keyStep(action Action, address keyspace.Address) Step {
	step := Step{Action: action, Key: address}
	if p := c.owner(address); p != nil {
		step.Partition, step.Epoch = p.ID, p.Epoch
	}
	return step
}

// explainWrites is empty for a key whose writes have neither heat nor a remedy.
func (c *pass) explainWrites(key hotspot.KeyLoad) string {
	w := c.memory.written[key.Address]
	if w == nil {
		return ""
	}
	var text string
	switch why := c.whyNotFunnel(); {
	case !w.funnelledAt.IsZero() && w.warmAt.Equal(c.Now):
		text = "Other nodes gather its writes (funnel-writes), until it has been cool for " + span(c.policy.CoolDown) + "."
	case !w.funnelledAt.IsZero():
		text = fmt.Sprintf("Other nodes still gather its writes (funnel-writes). It has cooled, and is released in %s if it stays so.",
			span(max(c.policy.CoolDown-c.since(w.warmAt), 0)))
	case w.hotSince.IsZero():
	case why != "":
		text = fmt.Sprintf("Its writes are not funnelled, because %s.", why)
	case c.policy.mode(FunnelWrites) == Observe:
		text = fmt.Sprintf("Its writes are not funnelled, because %s.", c.policy.setting(FunnelWrites))
	default:
		text = "Its writes are about to be funnelled."
	}
	return sentences(text+adviseOnConflicts(key.Recent), c.explainSalt(key, w))
}
