package goal

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// A salt that is refused, or that a call for the exact value ends, is tried again after
	// firstSaltWait, and then after twice as long each time.
	firstSaltWait = 5 * time.Second
	// A salted counter has cooled below this share of what one leader can take.
	cooledShare = 0.25
)

// saltCounters spreads a counter over stripes if funnelling its Adds is not enough, and folds the
// stripes back once it has cooled.
type saltCounters struct {
	idle
	writes *watchWrites
	// counters has an entry for each key of writes.
	counters map[keyspace.Address]*counter
}

type counter struct {
	backoff
	// neededAt is when the stripes were last worth their cost, and zero while there are none.
	neededAt time.Time
	// unsaltedAt keeps an Unsalt from being repeated before reports show its effect.
	unsaltedAt time.Time
	// starvedSince is zero while the counter's leader is not starved of CPU.
	starvedSince time.Time
	// saltedAtRate is the writes a second that reached the counter when it was last salted.
	saltedAtRate float64
}

func newSaltCounters(writes *watchWrites) *saltCounters {
	return &saltCounters{writes: writes, counters: map[keyspace.Address]*counter{}}
}

// arriving returns the writes that are left for nodes to execute once Adds have been summed.
func arriving(t hotspot.Traffic) float64 { return t.Writes - t.Summed }

func (g *saltCounters) Watch(c *model.Cluster) {
	maps.DeleteFunc(g.counters, func(key keyspace.Address, _ *counter) bool { return g.writes.keys[key] == nil })
	for key := range g.writes.keys {
		if g.counters[key] == nil {
			// A key that has only just turned hot is judged from the next pass on.
			if g.counters[key] = new(counter); c.Salt(key) == nil {
				continue
			}
		}
		k, t := g.counters[key], c.Load.Key(key).Recent
		k.starvedSince = c.HeldSince(k.starvedSince, isLeaderStarved(c, key))
		capacity := float64(c.Policy.SaltFloor)
		if k.saltedAtRate > 0 {
			capacity = min(capacity, k.saltedAtRate)
		}
		needed := t.WriteHeat() >= c.Load.Hot/2 && arriving(t) >= cooledShare*capacity && t.Reads < t.Writes
		if !c.Salt(key).IsStriped() {
			k.neededAt = time.Time{}
		} else if needed || k.neededAt.IsZero() || c.HasNoReports() {
			k.neededAt = c.Now
		}
	}
}

// isLeaderStarved is false if all nodes are equally short of CPU, because stripes would not help then.
func isLeaderStarved(c *model.Cluster, key keyspace.Address) bool {
	p := c.Owner(key)
	return p != nil && p.Leader() != nil && p.Leader().CPUWait > placement.StarvedWait &&
		slices.ContainsFunc(p.Pool().Usable(), func(n *model.Node) bool { return 2*n.CPUWait < p.Leader().CPUWait })
}

func (g *saltCounters) Act(c *model.Cluster, plan *model.Plan) {
	for _, key := range c.Load.Keys {
		if key.Diagnosis != hotspot.WriteHotCounter || c.Salt(key.Address).IsStriped() {
			continue
		}
		stripes, refusal := g.chooseStripes(c, key)
		if refusal != nil {
			continue
		}
		p, k := c.Owner(key.Address), g.counters[key.Address]
		step := p.NewStep(placement.Salt)
		step.Key, step.Diagnosis, step.Lanes = key.Address, key.Diagnosis, stripes
		if plan.StartRemedy(step, reason.HotCounter{
			Key: key.Address, Traffic: key.Recent, Arriving: reason.Rate(arriving(key.Recent)), Floor: reason.Rate(c.Policy.SaltFloor),
			Leader: p.Route.Leader, CPUWaitMillis: p.Leader().CPUWait.Seconds() * 1000, Busy: busyNode(p.Leader()), Stripes: stripes,
		}) {
			k.try(c.Now, firstSaltWait)
			k.saltedAtRate = arriving(key.Recent)
		}
	}
}

// chooseStripes returns how many stripes a hot counter should get, or why it should get none.
func (g *saltCounters) chooseStripes(c *model.Cluster, key hotspot.KeyLoad) (int, reason.Reason) {
	t, p, pool := key.Recent, c.Owner(key.Address), c.PoolAt(key.Address)
	w, k, floor := g.writes.keys[key.Address], g.counters[key.Address], float64(c.Policy.SaltFloor)
	// The counter gets twice the nodes that it would fill, so that its stripes fit beside other load.
	stripes := min(max(int(math.Ceil(2*arriving(t)/max(pool.ReportedMean(), 1))), 2), len(pool.Usable()), keyspace.MaxStripes)
	funnelling := c.Policy.IsOn(placement.FunnelWrites) && (!w.funnelledSince.IsZero() || whyNotFunnel(c) == nil)
	settled := func(since time.Time) bool { return !since.IsZero() && c.Since(since) >= placement.SettleTime }
	switch {
	case c.Policy.IsOff(placement.Salt):
		return 0, c.Policy.Setting(placement.Salt)
	case len(pool.Usable()) <= c.ReplicationFactor():
		return 0, reason.TooFewNodesToSalt{Replicas: c.ReplicationFactor()}
	case c.Since(c.Unsalted[key.Address]) < c.Policy.CoolDown:
		return 0, reason.OperatorUnsalted{Left: coolDownLeft(c, c.Unsalted[key.Address])}
	case c.Salt(key.Address) != nil:
		return 0, reason.JustUnsalted
	case t.Writes-t.Adds > max(0.1, t.Writes*1e-6): // The margin allows for the rounding of rates.
		return 0, reason.NotOnlyAdds
	case t.Reads > t.Adds/2 || (t.Reads-t.Absorbed)*float64(stripes) > arriving(t):
		return 0, reason.ReadTooOften{Stripes: stripes}
	case !settled(w.hotSince) || funnelling && !settled(w.funnelledSince):
		return 0, reason.TooSoonToSalt
	case arriving(t) <= floor && !settled(k.starvedSince):
		return 0, reason.BelowSaltFloor{Arriving: reason.Rate(arriving(t)), Floor: reason.Rate(floor)}
	case p == nil || p.Leader() == nil || c.Excess(p.Leader()) == 0:
		return 0, reason.LeaderNotBusy
	case k.left(c.Now) > 0:
		return 0, reason.SaltBackoff{Left: k.left(c.Now)}
	}
	return stripes, nil
}

// busyLanesIn returns the stripes of a partition's salted counters, for scatterLanes.
func (g *saltCounters) busyLanesIn(c *model.Cluster, p *model.Partition) (all []busyLanes) {
	for _, salt := range p.Salts {
		if salt.IsStriped() {
			all = append(all, busyLanes{
				laneSet: laneSet{salt.Address.Tenant(), keyspace.FirstStripe, salt.Stripes}, diagnosis: hotspot.WriteHotCounter,
				hot: g.counters[salt.Address].neededAt.Equal(c.Now) || salt.ByOperator, byOperator: salt.ByOperator, load: reason.Lanes{Counter: salt.Address},
			})
		}
	}
	return all
}

func (g *saltCounters) Undo(c *model.Cluster, plan *model.Plan) {
	for _, p := range c.Partitions() {
		for _, salt := range p.Salts {
			k := g.counters[salt.Address]
			if salt.State != placement.Salted || salt.ByOperator || c.Since(k.unsaltedAt) < placement.SettleTime {
				continue
			}
			why := reason.Unsalted{Key: salt.Address, Stripes: salt.Stripes, For: c.Since(k.neededAt), Traffic: c.Load.Key(salt.Address).Recent}
			if !c.Policy.IsOn(placement.Salt) {
				why.Setting = c.Policy.Setting(placement.Salt)
			} else if why.For < c.Policy.CoolDown {
				continue
			}
			if plan.StartRouting(keyStep(c, placement.Unsalt, salt.Address, hotspot.WriteHotCounter), why) {
				k.backoff, k.unsaltedAt = backoff{}, c.Now
			}
		}
	}
}

func (g *saltCounters) Explain(c *model.Cluster, address keyspace.Address) string {
	key, k := c.Load.Key(address), g.counters[address]
	switch salt := c.Salt(address); {
	case salt.IsStriped() && salt.ByOperator:
		return reason.Sprintf("An operator has spread it over %s stripes (salt). They stay until it is unsalted, or a call needs its exact value.", salt.Stripes)
	case salt.IsStriped() && k.neededAt.Equal(c.Now):
		return reason.Sprintf("It is spread over %s stripes (salt), until it has been cool for %s.", salt.Stripes, c.Policy.CoolDown)
	case salt.IsStriped():
		return reason.Sprintf("It is still spread over %s stripes (salt). It no longer needs them, and is unsalted in %s if it stays so.", salt.Stripes, coolDownLeft(c, k.neededAt))
	case salt != nil && salt.State == placement.Resting:
		return "A call that needed its exact value has unsalted it, which holds salting off for a while."
	case key.Diagnosis != hotspot.WriteHotCounter:
		return ""
	}
	switch _, refusal := g.chooseStripes(c, key); {
	case refusal != nil:
		return reason.Sprintf("It is not salted, because %s.", refusal)
	case !c.Policy.IsOn(placement.Salt):
		return reason.Sprintf("It is not salted, because %s.", c.Policy.Setting(placement.Salt))
	}
	return "It is about to be salted."
}
