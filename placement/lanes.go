package placement

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// dealTime is how long a set of lanes is dealt out by count, once it is split. After
// that it is load like any other, so the two rules cannot undo each other for long.
const dealTime = 20 * time.Second

// laneSet is a tenant's lanes that a hash, or chance, loads equally: those of its
// spans, or the stripes of a counter. They begin side by side in one partition.
type laneSet struct {
	tenant keyspace.Tenant
	first  keyspace.Lane
	count  int
}

// busyLanes is a set of lanes that is worth a partition for each.
type busyLanes struct {
	laneSet
	diagnosis hotspot.Diagnosis
	// hot lanes are split. Those that are only warm are kept from merging.
	hot bool
	// ordered says that an operator asked for them, which no setting holds back.
	ordered bool
	// purpose completes "The lanes ...".
	purpose string
}

// dealing is a set of lanes that is being dealt out.
type dealing struct {
	busyLanes
	began time.Time
}

func (l laneSet) lane(i int) keyspace.Range {
	return keyspace.KeyRange(l.tenant, l.first+keyspace.Lane(i), nil, nil)
}

func (l laneSet) String() string {
	if l.first.IsStripe() {
		return fmt.Sprintf("%d stripes of tenant %s", l.count, l.tenant)
	}
	return fmt.Sprintf("%d lanes of tenant %s", l.count, l.tenant)
}

// edges returns the bounds of the set's pieces. Lanes that divide evenly among the
// nodes stay together, since fewer partitions make larger batches.
func (c *pass) edges(l laneSet) []keyspace.Address {
	nodes, each := c.poolAt(l.lane(0).Start).members, 1
	if nodes > 0 && l.count%nodes == 0 {
		each = l.count / nodes
	}
	var edges []keyspace.Address
	for i := 0; i < l.count; i += each {
		edges = append(edges, l.lane(i).Start)
	}
	return append(edges, l.lane(l.count-1).End)
}

// spreadLanes gives busy lanes their own partitions, and deals those out evenly. That
// their loads are equal is known beforehand, so it waits for no measurement.
func (c *pass) spreadLanes() {
	maps.DeleteFunc(c.memory.dealing, func(_ laneSet, d dealing) bool { return c.since(d.began) > dealTime })
	maps.DeleteFunc(c.memory.redeals, func(_ laneSet, a attempts) bool { return c.since(a.triedAt) > 2*longestWait })
	if len(c.usable) < 2 {
		return
	}
	for _, lanes := range c.findBusyLanes() {
		edges := c.edges(lanes.laneSet)
		c.keepApart(edges)
		if again := c.memory.redeals[lanes.laneSet]; lanes.hot && again.left(c.Now) <= 0 && c.isMisdealt(edges) {
			again.try(c.Now, 2*dealTime)
			c.memory.redeals[lanes.laneSet], c.memory.dealing[lanes.laneSet] = again, dealing{lanes, c.Now}
		}
		_, begun := c.memory.dealing[lanes.laneSet]
		switch {
		case lanes.hot && c.splitAtEdges(lanes, edges):
		case begun && c.deal(lanes, edges):
		default:
			delete(c.memory.dealing, lanes.laneSet)
		}
	}
}

// findBusyLanes returns each set once, in a fixed order.
func (c *pass) findBusyLanes() []busyLanes {
	var all []busyLanes
	add := func(lanes busyLanes) {
		i := slices.IndexFunc(all, func(other busyLanes) bool { return other.laneSet == lanes.laneSet })
		if i < 0 {
			all = append(all, lanes)
		} else if lanes.ordered || lanes.hot && !all[i].hot {
			all[i] = lanes
		}
	}
	for _, s := range c.Load.Sequences {
		if span := c.spanAhead(s); span != nil && s.Heat() >= c.Load.Hot/2 && !isOneEntity(s, span) {
			add(busyLanes{
				laneSet: laneSet{s.Prefix.Tenant(), 1, span.Lanes}, diagnosis: hotspot.Sequential, hot: s.Heat() > c.Load.Hot,
				purpose: fmt.Sprintf("take the new keys under %s", brief(s.Prefix)),
			})
		}
	}
	for _, p := range c.parts {
		for _, salt := range p.Salts {
			if needed := c.written(salt.Address).neededAt.Equal(c.Now); salt.IsStriped() {
				add(busyLanes{
					laneSet: laneSet{salt.Address.Tenant(), keyspace.FirstStripe, salt.Stripes}, diagnosis: hotspot.WriteHotCounter,
					hot: needed || salt.ByOperator, ordered: salt.ByOperator, purpose: fmt.Sprintf("take the Adds to counter %s", brief(salt.Address)),
				})
			}
		}
		if lanes, ok := c.hashedLanesIn(p); ok {
			add(lanes)
		}
	}
	for _, l := range slices.SortedFunc(maps.Keys(c.memory.dealing), func(a, b laneSet) int {
		return cmp.Or(cmp.Compare(a.tenant, b.tenant), cmp.Compare(a.first, b.first), cmp.Compare(a.count, b.count))
	}) {
		add(c.memory.dealing[l].busyLanes) // what was begun goes on through a lull
	}
	return all
}

// isOneEntity reports whether shard-by keeps a whole sequence in one lane.
func isOneEntity(s hotspot.Sequence, span *keyspace.Span) bool {
	_, _, stem := s.Stem.Decode()
	return span.ShardBy != "" && bytes.Contains(stem, []byte(span.ShardBy))
}

// spanAhead returns the span that a sequence is in or is just entering, or nil.
func (c *pass) spanAhead(s hotspot.Sequence) *keyspace.Span {
	p := c.owner(s.Later)
	if p == nil {
		return nil
	}
	if m := c.memory.sequences[s.Prefix]; !s.Bucketed && m != nil && c.since(m.triedAt) < SettleTime {
		if spans := p.Spans.Within(keyspace.Range{Start: s.Stem, End: s.Stem + "\xff"}); len(spans) > 0 {
			return &spans[0]
		}
	}
	return p.Spans.Find(keyspace.Position{Address: s.Later})
}

// hashedLanesIn finds lanes whose load, though no sequence, makes their partition too
// busy. Keys that hash into one lane are left to a split inside that lane.
func (c *pass) hashedLanesIn(p *part) (busyLanes, bool) {
	if p.leader == nil || !p.leader.pressed || p.leader != c.node(p.Leader) || !p.settled || p.heat <= float64(c.Load.Hot) {
		return busyLanes{}, false
	}
	profile := c.profile(p)
	if judgeFutility(profile, c.policy.HotFloor).why != "" {
		return busyLanes{}, false
	}
	var (
		busiest keyspace.Address
		heats   = map[keyspace.Address]hotspot.Heat{} // by the start of the lane
	)
	for _, slice := range profile {
		if tenant, lane, key := slice.Start.Decode(); lane != 0 && !lane.IsStripe() && !isFutile(slice) {
			start := keyspace.Encode(tenant, lane, nil)
			if heats[start] += slice.Heat; busiest == "" || heats[start] > heats[keyspace.Encode(busiest.Tenant(), busiest.Lane(), nil)] {
				busiest = keyspace.Encode(tenant, lane, key)
			}
		}
	}
	if busiest == "" {
		return busyLanes{}, false
	}
	home := c.owner(inLane(busiest, 0))
	if home == nil {
		return busyLanes{}, false
	}
	span := home.Spans.Find(keyspace.Position{Address: inLane(busiest, 0)})
	if span == nil {
		return busyLanes{}, false
	}
	lanes := laneSet{busiest.Tenant(), 1, span.Lanes}
	var sum, most hotspot.Heat
	for i := range lanes.count {
		sum, most = sum+heats[lanes.lane(i).Start], max(most, heats[lanes.lane(i).Start])
	}
	return busyLanes{laneSet: lanes, diagnosis: hotspot.HotRange, hot: true, purpose: "share " + number(float64(sum)) + " operations a second"},
		sum > c.Load.Hot && most <= sum*2/3
}

// keepApart holds the cool-down of the boundaries between busy lanes at its start.
func (c *pass) keepApart(edges []keyspace.Address) {
	for _, edge := range edges[:len(edges)-1] {
		if p := c.owner(edge); p != nil && p.Range.Start == edge {
			p.warmAt, p.usedAt, p.placed, p.dealt = c.Now, c.Now, true, true
			if next := c.owner(p.Range.End); next != nil {
				next.warmAt = c.Now
			}
		}
	}
}

func (c *pass) allows(lanes busyLanes, remedy Action) bool {
	return lanes.ordered || c.policy.mode(remedy) == On
}

// splitAtEdges reports whether any edge still lies inside a partition.
func (c *pass) splitAtEdges(lanes busyLanes, edges []keyspace.Address) (uncut bool) {
	if !c.allows(lanes, Split) {
		return false
	}
	for _, p := range c.overlapping(keyspace.Range{Start: edges[0], End: edges[len(edges)-1]}) {
		step := p.newStep(Split)
		step.Diagnosis = lanes.diagnosis
		step.SplitAt = cutting(p.Range, edges...)
		if len(step.SplitAt) == 0 {
			continue
		}
		uncut = true
		if p.isFree() && len(p.voters) == len(p.Replicas) && c.start(p, step,
			"The %s %s, and lie side by side in partition %d. Splitting it at their edges, into %d pieces, so that other nodes can take them.",
			lanes.laneSet, lanes.purpose, p.ID, len(step.SplitAt)+1) {
			c.memory.dealing[lanes.laneSet] = dealing{lanes, c.Now}
		}
		if p.step != nil {
			c.holdStill(p)
		}
	}
	return uncut
}
