package placement

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// A key must stay hot this long, so that one burst does not spread it.
	hotKeyTime = 500 * time.Millisecond
	// MaxSpread bounds the keys and ranges, together, whose reads are spread. Every node holds the lists.
	MaxSpread = 128
)

// spreadRoom returns how many more keys or ranges may be spread.
func (c *pass) spreadRoom() int { return MaxSpread - len(c.SpreadKeys) - len(c.SpreadRanges) }

// isSpread reports whether all nodes share a key's reads, or are about to.
func (c *pass) isSpread(key hotspot.KeyLoad) bool {
	if _, spread := c.memory.warmAt[topic{key: key.Address}]; spread {
		return true
	}
	return key.Diagnosis == hotspot.ReadHotKey && c.policy.mode(SpreadReads) == On && c.spreadRoom() > 0
}

// readsOfSpreadKeys returns the reads that are not their partitions' to serve.
func (c *pass) readsOfSpreadKeys() map[*part]float64 {
	c.watchSpread()
	reads := map[*part]float64{}
	for _, key := range c.Load.Keys {
		if c.isSpread(key) {
			reads[c.owner(key.Address)] += servedReads(key.Recent)
			c.keyReads += servedReads(key.Recent)
		}
	}
	return reads
}

// watchSpread notes when each spread key and range was last warm.
func (c *pass) watchSpread() {
	warmAt := make(map[topic]time.Time, len(c.SpreadKeys)+len(c.SpreadRanges))
	note := func(t topic, heat hotspot.Heat) {
		at, known := c.memory.warmAt[t]
		// With no reports at all, nothing is known to have cooled.
		if !known || heat >= c.Load.Hot/2 || len(c.Load.Nodes) == 0 {
			at = c.Now
		}
		warmAt[t] = at
	}
	for _, key := range c.SpreadKeys {
		note(topic{key: key}, c.Load.Key(key).Recent.ReadHeat())
	}
	for _, span := range c.SpreadRanges {
		note(topic{span: span}, c.readHeat(span))
	}
	c.memory.warmAt = warmAt
}

func (c *pass) readHeat(span keyspace.Range) hotspot.Heat {
	var heat hotspot.Heat
	for _, p := range c.overlapping(span) {
		heat += c.Load.Partition(p.ID).ReadHeat()
	}
	return heat
}

func (c *pass) spreadKeys() {
	hotSince := c.memory.hotSince
	maps.DeleteFunc(hotSince, func(key keyspace.Address, _ time.Time) bool {
		return c.Load.Key(key).Diagnosis != hotspot.ReadHotKey
	})
	room := c.spreadRoom()
	for _, key := range c.Load.Keys {
		if key.Diagnosis != hotspot.ReadHotKey || slices.Contains(c.SpreadKeys, key.Address) {
			continue
		}
		if _, known := hotSince[key.Address]; !known {
			hotSince[key.Address] = c.Now
		}
		p := c.owner(key.Address)
		if room--; room < 0 || p == nil || p.isSystem() || c.since(hotSince[key.Address]) < hotKeyTime {
			continue
		}
		step := p.newStep(SpreadReads)
		step.Key, step.Diagnosis = key.Address, key.Diagnosis
		c.startRemedy(step, fmt.Sprintf(
			"Key %s takes %s, %s of all operations, and anything above %s a second is hot. No split can divide one key, so every node will answer its reads, and not node %d alone.",
			brief(key.Address), describe(key.Recent), percent(key.Share), number(float64(c.Load.Hot)), p.Leader))
	}
}

// spreadRange has all voters answer the reads of a partition that cannot be split,
// if that helps. It reports whether it does.
func (c *pass) spreadRange(p *part, leader *node) bool {
	if p.spread || p.leader != leader || p.load.reads < mostlyRead*p.load.sum() || p.load.reads <= float64(c.Load.Hot) ||
		c.policy.mode(SpreadReads) == Off || c.spreadRoom() <= 0 || len(p.voters) < 2 || c.diagnose(p) != hotspot.HotRange {
		return false
	}
	each := p.load.reads / float64(len(p.voters))
	for _, n := range p.voters {
		if n != leader && n.work[answered]+each > leader.work[answered]-moveMargin*leader.pool.mean[answered] {
			return false
		}
	}
	step := p.newStep(SpreadReads)
	step.Diagnosis = hotspot.HotRange
	reason := fmt.Sprintf("%s Partition %d takes %s and is not being split, because %s. All %d of its replicas will answer its reads.",
		c.describeNode(leader), p.ID, c.traffic(p), p.uncut, len(p.voters))
	if c.startRemedy(step, reason) {
		p.charge(-1)
		p.spread, p.reserved = true, true
		p.charge(1)
	}
	return true
}

func (c *pass) releaseCooled() {
	for _, key := range c.SpreadKeys {
		step := Step{Action: Release, Key: key, Diagnosis: hotspot.ReadHotKey}
		c.release(step, topic{key: key}, "key "+brief(key), key, c.Load.Key(key).Recent.ReadHeat())
	}
	for _, span := range c.SpreadRanges {
		step := Step{Action: Release, Range: span, Diagnosis: hotspot.HotRange}
		c.release(step, topic{span: span}, fmt.Sprintf("the range from %s to %s", brief(span.Start), brief(span.End)), span.Start, c.readHeat(span))
	}
}

func (c *pass) release(step Step, t topic, name string, at keyspace.Address, heat hotspot.Heat) {
	if p := c.owner(at); p != nil {
		step.Partition, step.Epoch = p.ID, p.Epoch
	}
	switch cool := c.since(c.memory.warmAt[t]); {
	case c.policy.mode(SpreadReads) != On:
		c.startRouting(step, fmt.Sprintf("Reads of %s go back to the leader, because %s.", name, c.policy.setting(SpreadReads)))
	case cool >= c.policy.CoolDown:
		c.startRouting(step, fmt.Sprintf("Reads of %s have stayed below %s a second for %s, and are now at %s. They go back to the leader.",
			name, number(float64(c.Load.Hot/2)), span(cool), number(float64(heat))))
	}
}
