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

// scatterTime is how long a set of lanes is scattered by count once it has been split. After that it
// is balanced like any other load, so that the two rules cannot undo each other for long.
const scatterTime = 20 * time.Second

// scatterLanes gives busy lanes partitions of their own, and scatters those evenly over the nodes.
// The lanes' loads are known beforehand to be equal, so it waits for no measurement.
type scatterLanes struct {
	idle
	// These two find the lanes that other remedies have made busy.
	ofSequences func(*model.Cluster) []busyLanes
	ofCounters  func(*model.Cluster, *model.Partition) []busyLanes

	underWay map[laneSet]scattering
	// repeats spaces out the attempts to scatter a set again.
	repeats map[laneSet]backoff
}

// laneSet is those lanes of a tenant that a hash, or chance, loads equally: the lanes of its spans,
// or the stripes of a counter. They begin side by side in one partition.
type laneSet struct {
	tenant keyspace.Tenant
	first  keyspace.Lane
	count  int
}

// busyLanes is a set of lanes that are worth a partition each.
type busyLanes struct {
	laneSet
	diagnosis hotspot.Diagnosis
	// Lanes that are hot are split apart. Those that are only warm are kept from merging.
	hot bool
	// byOperator says that an operator asked for the lanes, so no setting holds them back.
	byOperator bool
	// load says what the lanes take. findBusyLanes fills in the tenant and the count.
	load reason.Lanes
}

type scattering struct {
	busyLanes
	began time.Time
}

func newScatterLanes(ofSequences func(*model.Cluster) []busyLanes, ofCounters func(*model.Cluster, *model.Partition) []busyLanes) *scatterLanes {
	return &scatterLanes{ofSequences: ofSequences, ofCounters: ofCounters, underWay: map[laneSet]scattering{}, repeats: map[laneSet]backoff{}}
}

func (l laneSet) lane(i int) keyspace.Range {
	return keyspace.KeyRange(l.tenant, l.first+keyspace.Lane(i), nil, nil)
}

func (l laneSet) whole() keyspace.Range {
	return keyspace.Range{Start: l.lane(0).Start, End: l.lane(l.count - 1).End}
}

// edges returns the boundaries of the partitions that the set should have. If the lanes divide evenly
// among the nodes, each node's lanes stay together, because fewer partitions make larger batches.
func (l laneSet) edges(c *model.Cluster) []keyspace.Address {
	nodes, each := c.PoolAt(l.lane(0).Start).Members(), 1
	if nodes > 0 && l.count%nodes == 0 {
		each = l.count / nodes
	}
	var edges []keyspace.Address
	for i := 0; i < l.count; i += each {
		edges = append(edges, l.lane(i).Start)
	}
	return append(edges, l.lane(l.count-1).End)
}

func (l busyLanes) allow(c *model.Cluster, remedy placement.Action) bool {
	return l.byOperator || c.Policy.IsOn(remedy)
}

func (g *scatterLanes) Act(c *model.Cluster, plan *model.Plan) {
	maps.DeleteFunc(g.underWay, func(_ laneSet, s scattering) bool { return c.Since(s.began) > scatterTime })
	maps.DeleteFunc(g.repeats, func(_ laneSet, b backoff) bool { return c.Since(b.triedAt) > 2*maxBackoff })
	if len(c.Usable()) < 2 {
		return
	}
	for _, lanes := range g.findBusyLanes(c) {
		edges := lanes.edges(c)
		for _, edge := range edges[:len(edges)-1] {
			if p := c.Owner(edge); p != nil && p.Range.Start == edge {
				plan.MarkScattered(p)
			}
		}
		s := newScatterer(c, plan, lanes, edges)
		if again := g.repeats[lanes.laneSet]; lanes.hot && again.left(c.Now) <= 0 && s != nil && s.isStuck() {
			again.try(c.Now, 2*scatterTime)
			g.repeats[lanes.laneSet], g.underWay[lanes.laneSet] = again, scattering{lanes, c.Now}
		}
		_, begun := g.underWay[lanes.laneSet]
		switch {
		case lanes.hot && g.splitAtEdges(c, plan, lanes, edges):
		case begun && (s == nil || s.scatter()):
		default:
			delete(g.underWay, lanes.laneSet)
		}
		// A node that was given a lane back must shed other load, or it would only pass the lane on again.
		if s != nil && c.Since(g.repeats[lanes.laneSet].triedAt) < scatterTime {
			for _, p := range s.partitions {
				plan.Reserve(p)
			}
		}
	}
}

// findBusyLanes returns each busy set once, in a fixed order.
func (g *scatterLanes) findBusyLanes(c *model.Cluster) []busyLanes {
	var all []busyLanes
	add := func(found ...busyLanes) {
		for _, lanes := range found {
			lanes.load.Tenant, lanes.load.Count = lanes.tenant, lanes.count
			if i := slices.IndexFunc(all, func(other busyLanes) bool { return other.laneSet == lanes.laneSet }); i < 0 {
				all = append(all, lanes)
			} else if lanes.byOperator || lanes.hot && !all[i].hot {
				all[i] = lanes
			}
		}
	}
	add(g.ofSequences(c)...)
	for _, p := range c.Partitions() {
		add(g.ofCounters(c, p)...)
		add(hashedLanesIn(c, p)...)
	}
	// Scattering that has begun goes on through a lull in the load.
	for _, l := range slices.SortedFunc(maps.Keys(g.underWay), func(a, b laneSet) int {
		return cmp.Or(cmp.Compare(a.tenant, b.tenant), cmp.Compare(a.first, b.first), cmp.Compare(a.count, b.count))
	}) {
		add(g.underWay[l].busyLanes)
	}
	return all
}

// hashedLanesIn returns the lanes, if any, whose load overloads a partition's leader although it is
// no sequence. Keys that hash into a single lane are left to a split inside that lane.
func hashedLanesIn(c *model.Cluster, p *model.Partition) []busyLanes {
	if n := p.Leader(); n == nil || !n.IsOverloaded() || n.ID != p.Route.Leader || !p.IsMeasured() || p.Heat() <= float64(c.Load.Hot) {
		return nil
	}
	profile := loadProfile(c, p)
	if whyFutile(profile, c.Policy.HotFloor) != nil {
		return nil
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
		return nil
	}
	home := c.Owner(inLane(busiest, 0))
	if home == nil {
		return nil
	}
	span := home.Spans.Find(keyspace.Position{Address: inLane(busiest, 0)})
	if span == nil {
		return nil
	}
	lanes := laneSet{busiest.Tenant(), 1, span.Lanes}
	var sum, most hotspot.Heat
	for i := range lanes.count {
		sum, most = sum+heats[lanes.lane(i).Start], max(most, heats[lanes.lane(i).Start])
	}
	if sum <= c.Load.Hot || most > sum*2/3 {
		return nil
	}
	return []busyLanes{{laneSet: lanes, diagnosis: hotspot.HotRange, hot: true, load: reason.Lanes{Heat: sum}}}
}

// splitAtEdges splits where it can, and reports whether any edge still lies inside a partition.
func (g *scatterLanes) splitAtEdges(c *model.Cluster, plan *model.Plan, lanes busyLanes, edges []keyspace.Address) (unsplit bool) {
	if !lanes.allow(c, placement.Split) {
		return false
	}
	for _, p := range c.Overlapping(lanes.whole()) {
		step := splitStep(p, lanes.diagnosis, edges...)
		if len(step.SplitAt) == 0 {
			continue
		}
		if unsplit = true; p.IsFree() && lanes.allow(c, placement.MoveLeader) {
			step.Leaders = shareOut(p, map[*model.Node]float64{}, lanePieces(p, step.SplitAt, edges))
		}
		if p.IsFree() && p.HasOnlyVoters() && plan.Start(p, step, reason.SplitLanes{Lanes: lanes.load, Partition: p.ID, Pieces: len(step.SplitAt) + 1}) {
			g.underWay[lanes.laneSet] = scattering{lanes, c.Now}
		}
		if p.Step() != nil {
			plan.Freeze(p)
		}
	}
	return unsplit
}

// lanePieces returns 1 for each piece of a split that holds lanes, and 0 for a piece beside them.
func lanePieces(p *model.Partition, keys, edges []keyspace.Address) (pieces []float64) {
	for _, start := range slices.Concat([]keyspace.Address{p.Range.Start}, keys) {
		pieces = append(pieces, float64(rank(start >= edges[0] && start < edges[len(edges)-1])))
	}
	return pieces
}
