package goal

import (
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// A key must stay hot for hotKeyTime before it gets a remedy, so that one burst causes none.
	// A remedy that a node has begun by reflex is in force already, and is taken over at once.
	hotKeyTime = 500 * time.Millisecond
	// mostlyRead is the share of a partition's load that must be reads for them to be spread.
	mostlyRead = 0.8
)

// spreadReads has every node answer the reads of a read-hot key. It also releases the keys and
// ranges whose reads have cooled.
type spreadReads struct {
	idle
	// hotSince says when each read-hot key that is not yet spread became hot.
	hotSince map[keyspace.Address]time.Time
	// warmAt says when each spread range was last too warm to release. A spread key is held as a
	// range with no End.
	warmAt map[keyspace.Range]time.Time
}

func newSpreadReads() *spreadReads { return &spreadReads{hotSince: map[keyspace.Address]time.Time{}} }

// allSpread returns the spread keys, each as a range with no End, and then the spread ranges.
func allSpread(c *model.Cluster) (all []keyspace.Range) {
	for _, key := range c.SpreadKeys {
		all = append(all, keyspace.Range{Start: key})
	}
	return append(all, c.SpreadRanges...)
}

func readHeat(c *model.Cluster, spread keyspace.Range) (heat hotspot.Heat) {
	if spread.End == "" {
		return c.Load.Key(spread.Start).Recent.ReadHeat()
	}
	for _, p := range c.Overlapping(spread) {
		heat += c.Load.Partition(p.ID).ReadHeat()
	}
	return heat
}

func (g *spreadReads) Watch(c *model.Cluster) {
	maps.DeleteFunc(g.hotSince, func(key keyspace.Address, _ time.Time) bool { return c.Load.Key(key).Diagnosis != hotspot.ReadHotKey })
	warmAt := map[keyspace.Range]time.Time{}
	for _, spread := range allSpread(c) {
		at, known := g.warmAt[spread]
		if !known || readHeat(c, spread) >= c.Load.Hot/2 || c.HasNoReports() {
			at = c.Now
		}
		warmAt[spread] = at
	}
	g.warmAt = warmAt
}

func (g *spreadReads) Act(c *model.Cluster, plan *model.Plan) {
	room := c.SpreadRoom()
	for _, key := range c.Load.Keys {
		if key.Diagnosis != hotspot.ReadHotKey || slices.Contains(c.SpreadKeys, key.Address) {
			continue
		}
		g.hotSince[key.Address] = c.HeldSince(g.hotSince[key.Address], true)
		p := c.Owner(key.Address)
		if room--; room < 0 || p == nil || p.IsSystem() || key.SpreadBy == 0 && c.Since(g.hotSince[key.Address]) < hotKeyTime {
			continue
		}
		step, why := p.NewStep(placement.SpreadReads), hotKey(c, key, p)
		step.Key, step.Diagnosis, why.Reflex = key.Address, key.Diagnosis, key.SpreadBy
		plan.StartRemedy(step, why)
	}
}

func (g *spreadReads) Undo(c *model.Cluster, plan *model.Plan) {
	for _, spread := range allSpread(c) {
		step := keyStep(c, placement.Release, spread.Start, hotspot.ReadHotKey)
		if spread.End != "" {
			step.Key, step.Range, step.Diagnosis = "", spread, hotspot.HotRange
		}
		release(c, plan, placement.SpreadReads, step,
			reason.Released{Key: spread.Start, End: spread.End, Now: readHeat(c, spread), For: c.Since(g.warmAt[spread])})
	}
}

// keyStep returns a step about a key, which need not have an owner just now.
func keyStep(c *model.Cluster, action placement.Action, key keyspace.Address, diagnosis hotspot.Diagnosis) placement.Step {
	step := placement.Step{Action: action, Key: key, Diagnosis: diagnosis}
	if p := c.Owner(key); p != nil {
		step.Partition, step.Epoch = p.ID, p.Epoch
	}
	return step
}

// release starts a Release if its remedy is no longer on, or if why.For is a whole cool-down.
func release(c *model.Cluster, plan *model.Plan, remedy placement.Action, step placement.Step, why reason.Released) {
	if why.Below = c.Load.Hot / 2; !c.Policy.IsOn(remedy) {
		why.Setting = c.Policy.Setting(remedy)
	}
	if why.Setting != nil || why.For >= c.Policy.CoolDown {
		plan.StartRouting(step, why)
	}
}

// spreadRange has all voters answer the reads of a partition that cannot be split, if that would
// relieve its leader. It reports whether it would.
func spreadRange(c *model.Cluster, plan *model.Plan, p *model.Partition, leader *model.Node, notSplit reason.Reason) bool {
	load, voters := p.Load(), p.Voters()
	if p.IsSpread() || p.Leader() != leader || load.Reads < mostlyRead*load.Sum() || load.Reads <= float64(c.Load.Hot) ||
		c.Policy.IsOff(placement.SpreadReads) || c.SpreadRoom() <= 0 || len(voters) < 2 || diagnose(c, p) != hotspot.HotRange {
		return false
	}
	each, most := load.Reads/float64(len(voters)), leader.Work()[model.Answered]-moveMargin*leader.Pool().Mean()[model.Answered]
	if slices.ContainsFunc(voters, func(n *model.Node) bool { return n != leader && n.Work()[model.Answered]+each > most }) {
		return false
	}
	step := p.NewStep(placement.SpreadReads)
	step.Diagnosis = hotspot.HotRange
	if plan.StartRemedy(step, reason.ReadHotRange{Busy: busyNode(leader), Partition: p.ID, Traffic: trafficOf(c, p), NotSplit: notSplit, Replicas: len(voters)}) {
		plan.MarkSpread(p)
	}
	return true
}

func (g *spreadReads) Explain(c *model.Cluster, address keyspace.Address) string {
	key := c.Load.Key(address)
	seen := reason.Sprintf("The key takes %s, %s of all operations.", key.Traffic, reason.Share(key.Share))
	if key.Heat() == 0 {
		seen = "The key is not among the busiest."
	}
	switch warmAt, spread := g.warmAt[keyspace.Range{Start: address}]; {
	case spread && warmAt.Equal(c.Now):
		return reason.Sprintf("%s Every node answers its reads (spread-reads), until it has been cool for %s.", seen, c.Policy.CoolDown)
	case spread:
		return reason.Sprintf("%s Every node still answers its reads (spread-reads). It has cooled, and is released in %s if it stays so.", seen, coolDownLeft(c, warmAt))
	case key.SpreadBy != 0:
		return reason.Sprintf("%s Node %s saw it take much of its own load, and spreads its reads by reflex (spread-reads) for as long as that lasts.", seen, key.SpreadBy)
	case key.Heat() == 0:
		return seen
	case key.Diagnosis == "":
		return reason.Sprintf("%s That is not hot: the threshold is %s a second.", seen, c.Load.Hot)
	case key.Diagnosis != hotspot.ReadHotKey:
		return reason.Sprintf("%s It is a %s.", seen, key.Diagnosis)
	case !c.Policy.IsOn(placement.SpreadReads):
		return reason.Sprintf("%s It is a %s, but its reads are not spread, because %s.", seen, key.Diagnosis, c.Policy.Setting(placement.SpreadReads))
	case c.SpreadRoom() <= 0:
		return reason.Sprintf("%s It is a %s, but %s keys and ranges are spread already, which is the limit.", seen, key.Diagnosis, placement.MaxSpread)
	}
	return reason.Sprintf("%s It is a %s, and its reads are about to be spread.", seen, key.Diagnosis)
}
