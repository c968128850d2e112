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

const (
	// calmTime is how long after the last step for load a node's figures are trusted for fine work.
	calmTime = 4 * time.Second
	// Only the busiest maxCandidates of a node's partitions are tried.
	maxCandidates = 48
	// While an incident is new, a partition with less than minorLoad of a node's mean load stays where it is.
	// Moving it would gain little, and often have to be undone once the heat itself has been shared out.
	minorLoad = 0.25
	// splitRetryTime is how long a partition with no good split key is left alone.
	splitRetryTime = 5 * time.Second
)

// balanceLoad relieves the overloaded nodes, always the busiest first. It moves leaders and replicas,
// and splits the partitions that are too heavy to move whole.
//
// Every move lowers the sum of the squares of the nodes' loads by a margin, so under a steady load the
// moves must come to an end.
type balanceLoad struct {
	idle
	// unsplit holds the partitions that could not be split within the last splitRetryTime.
	unsplit map[keyspace.PartitionID]splitRefusal
	// stuck says why each node could not be relieved in this pass.
	stuck map[keyspace.NodeID]reason.Reason
}

type splitRefusal struct {
	why reason.Reason
	at  time.Time
	// resizedAt is the partition's at that time. A refusal does not hold for a later range.
	resizedAt time.Time
	// futile says that the refusal was for the kind of load, which is judged anew in every pass.
	futile bool
}

func newBalanceLoad() *balanceLoad {
	return &balanceLoad{unsplit: map[keyspace.PartitionID]splitRefusal{}, stuck: map[keyspace.NodeID]reason.Reason{}}
}

func (g *balanceLoad) Watch(c *model.Cluster) {
	clear(g.stuck)
	maps.DeleteFunc(g.unsplit, func(_ keyspace.PartitionID, r splitRefusal) bool { return c.Since(r.at) > splitRetryTime })
}

// lastRefusal returns the zero value unless the partition, with its present range, was lately not split.
func (g *balanceLoad) lastRefusal(p *model.Partition) splitRefusal {
	if refusal := g.unsplit[p.ID]; refusal.resizedAt.Equal(p.ResizedAt()) {
		return refusal
	}
	return splitRefusal{}
}

func (g *balanceLoad) Act(c *model.Cluster, plan *model.Plan) {
	if c.Policy.Adaptive == placement.Off || c.LoadHasStopped() {
		return
	}
	overloaded := slices.DeleteFunc(slices.Clone(c.Usable()), func(n *model.Node) bool { return !n.IsOverloaded() })
	for len(overloaded) > 0 && plan.CanSearch() && !plan.IsFull() {
		busiest, most := 0, 0.0
		for i, n := range overloaded {
			if excess := c.Excess(n); excess > most {
				busiest, most = i, excess
			}
		}
		if most == 0 {
			return
		}
		if !g.relieve(c, plan, overloaded[busiest]) {
			overloaded = slices.Delete(overloaded, busiest, busiest+1)
		}
	}
}

// relieve plans one step that takes load off a node, and reports whether to try for another.
func (g *balanceLoad) relieve(c *model.Cluster, plan *model.Plan, n *model.Node) bool {
	if g.stuck[n.ID] = whyWait(c, n); g.stuck[n.ID] != nil {
		return false
	}
	partitions, waiting := candidates(c, n)
	r := newRelief(c, plan, n)
	outdated := c.ReportsPredateSurge()
	for _, p := range partitions {
		if p.Leader() == n && p.IsMeasured() && (!outdated || c.HasSurged(p)) && isOversized(c, p) && g.divide(r, p, model.Answered) {
			return false
		}
	}
	if outdated {
		g.stuck[n.ID] = reason.LoadChanging
		return false
	}

	best, ready := r.bestMoves(partitions...)
	if ready.gain > 0 {
		return g.startMove(c, plan, ready.Move)
	}
	if best.Copies && !r.pays(best) {
		g.stuck[n.ID] = r.whyNoCopy(best.Partition)
		return false
	}
	if best.gain > 0 || waiting || c.Since(n.DisturbedAt()) < calmTime || c.Since(n.BusySince()) < calmTime {
		g.stuck[n.ID] = reason.StepsPending
		return false
	}

	if c.Excess(n) <= model.Slack {
		g.stuck[n.ID] = reason.TooLittleExcess
		return false
	}

	// The partitions are too coarse to even the load out, so a smaller one has to be split off.
	_, by := n.Pool().Ratio(n.Work())
	for _, p := range partitions[:min(len(partitions), 3)] {
		if isNewPiece(c, p) {
			g.stuck[n.ID] = reason.JustSplit
			return false
		}
		// A small piece is of use only if a copy of it pays.
		if !r.pays(scoredMove{model.Move{Partition: p.Piece(0), Copies: true}, min(c.Excess(n), fullGain)}) {
			g.stuck[n.ID] = reason.StepsPending
			return false
		}
		// The last second's profile says little about a load that swings.
		if !p.IsSwinging() && g.divide(r, p, by) {
			return false
		}
	}
	switch {
	case c.Policy.IsOff(placement.MoveLeader):
		g.stuck[n.ID] = c.Policy.Setting(placement.MoveLeader)
	case c.Policy.IsOff(placement.MoveReplica):
		g.stuck[n.ID] = c.Policy.Setting(placement.MoveReplica)
	case len(r.targets) == 0:
		g.stuck[n.ID] = reason.NoNodeForLoad
	default:
		g.stuck[n.ID] = reason.NoMoveHelps
	}
	return false
}

// whyWait says why an overloaded node is not to be relieved yet, or returns nil.
func whyWait(c *model.Cluster, n *model.Node) reason.Reason {
	var changing, splitting float64
	for _, p := range n.Partitions() {
		switch step := p.Step(); {
		case !p.IsOn(n):
		case p.IsChanging():
			changing += p.WorkOn(n)[model.Spent]
		case step != nil && step.Action == placement.Split, step == nil && p.IsReserved() && c.IsSurging():
			splitting += p.WorkOn(n)[model.Spent]
		}
	}
	switch much, left := n.Work()[model.Spent]/4, c.HarmlessFor(n); {
	case changing > much:
		return reason.LoadChanging
	case splitting > much:
		return reason.StepsPending
	case left > 0:
		return reason.Unharmed{Now: c.Load.Total.Heat(), Before: reason.Rate(c.BaselineHeat()), Left: left}
	case c.FleetingStay() > 0:
		return reason.HeatMovesOn{Stayed: c.FleetingStay()}
	}
	return nil
}

// candidates returns the partitions that load a node and can be given a step, the heaviest first.
// It also reports whether there are others that soon can be.
func candidates(c *model.Cluster, n *model.Node) (partitions []*model.Partition, waiting bool) {
	for _, p := range n.Partitions() {
		if !p.IsOn(n) || p.WorkOn(n)[model.Spent] < n.Work()[model.Spent]*leastRelief(n) {
			continue
		}
		minor := c.IsSurging() && p.Load().Sum() < minorLoad*n.Pool().Mean()[model.Answered]
		if !minor && p.IsFree() && p.IsLoadKnown() && !p.IsUnreported() && !p.IsChanging() && p.HasOnlyVoters() {
			partitions = append(partitions, p)
		} else {
			waiting = true
		}
	}
	slices.SortStableFunc(partitions, func(a, b *model.Partition) int {
		return cmp.Compare(b.WorkOn(n)[model.Spent], a.WorkOn(n)[model.Spent])
	})
	return partitions[:min(len(partitions), maxCandidates)], waiting
}

func (g *balanceLoad) startMove(c *model.Cluster, plan *model.Plan, m model.Move) bool {
	p, step := m.Partition, m.Step()
	step.Diagnosis = diagnose(c, p)
	_, by := m.From.Pool().Ratio(m.From.Work())
	moved, mean := m.Work()[by], m.From.Pool().Mean()[by]
	why := reason.MoveForLoad{
		Busy: busyNode(m.From), Partition: p.ID, Traffic: trafficOf(c, p), From: m.From.ID, To: m.To.ID, Copies: m.Copies, Leads: step.Lead,
		FromAfter: reason.Ratio((m.From.Work()[by] - moved) / mean), ToAfter: reason.Ratio((m.To.Work()[by] + moved) / mean),
	}
	if !c.Policy.IsOn(step.Action) {
		g.stuck[m.From.ID] = c.Policy.Setting(step.Action)
		plan.Propose(step, why)
		return false
	}
	plan.MarkMoved(p)
	plan.MarkPlacedForLoad(p)
	return plan.Start(p, step, why)
}

// divide shares out a partition that is too heavy to move whole: by a split if one helps, or else by
// spreading its reads. It reports whether either is the answer, even if that has to wait.
func (g *balanceLoad) divide(r relief, p *model.Partition, by model.Measure) bool {
	c := r.c
	if p.Load().Sum() <= float64(c.Policy.HotFloor)/2 {
		return false
	}
	refusal := g.lastRefusal(p)
	if why := whyFutile(loadProfile(c, p), c.Policy.HotFloor); why != nil {
		refusal = splitRefusal{why, c.Now, p.ResizedAt(), true}
	} else if refusal.futile || c.Since(refusal.at) >= splitRetryTime {
		split, why := r.chooseSplit(p, by)
		if why == nil {
			refusal.futile = false
			g.unsplit[p.ID] = refusal
			g.startSplit(r, p, split)
			return true
		}
		refusal = splitRefusal{why, c.Now, p.ResizedAt(), false}
	}
	g.unsplit[p.ID] = refusal
	// Spreading does not help one sequential scan either.
	if _, oneScan := refusal.why.(reason.OneScan); oneScan && refusal.futile {
		return false
	}
	return spreadRange(c, r.plan, p, r.from, refusal.why)
}

func (g *balanceLoad) startSplit(r relief, p *model.Partition, split loadSplit) {
	step := p.NewStep(placement.Split)
	step.SplitAt, step.Diagnosis = split.keys, diagnose(r.c, p)
	step.Leaders = firstLeaders(r.c, p, split.shares)
	why := reason.SplitForLoad{
		Busy: busyNode(r.from), Partition: p.ID, Traffic: trafficOf(r.c, p), Pieces: len(split.shares), FirstKey: split.keys[0], LastKey: split.keys[len(split.keys)-1],
	}
	for _, share := range split.shares {
		why.Shares = append(why.Shares, reason.Share(share))
	}
	if !r.c.Policy.IsOn(placement.Split) {
		g.stuck[r.from.ID] = r.c.Policy.Setting(placement.Split)
		r.plan.Propose(step, why)
	} else if r.plan.Start(p, step, why) {
		r.plan.MarkSplitForLoad(p, split.keys, split.shares)
	}
}

// diagnose names the heat of a partition that is moved or split for load.
func diagnose(c *model.Cluster, p *model.Partition) hotspot.Diagnosis {
	for _, key := range c.Load.Keys {
		if key.Diagnosis == "" {
			break
		}
		if p.Range.Contains(key.Address) && float64(key.Recent.Heat()) > p.Heat()/2 && !c.IsSpread(key) {
			return key.Diagnosis
		}
	}
	return hotspot.HotRange
}

// Explain describes the key's partition, with any note that another goal has left on it.
func (g *balanceLoad) Explain(c *model.Cluster, key keyspace.Address) string {
	p := c.Owner(key)
	seen, state := reason.Sprintf("Partition %s takes %s.", p.ID, c.Load.Partition(p.ID).Traffic), ""
	if p.IsSpread() {
		seen += " All its replicas answer its reads (spread-reads)."
	}
	switch {
	case p.Step() != nil:
		state = reason.Join(reason.Sprintf("Its %s step is under way.", p.Step().Action), reason.Plain(p.Step().Reason))
	case p.Leader() == nil:
		state = "It has no leader that answers, and nothing can be changed until it has."
	case p.IsUnreported():
		seen = reason.Sprintf("Partition %s's load is not known, because node %s has not reported lately.", p.ID, p.Route.Leader)
	case c.Policy.Adaptive == placement.Off:
		state = "Nothing is done about load, because adaptive is set to off."
	case !p.IsLoadKnown():
		state = "It is new to the controller, which is still measuring it."
	default:
		state = g.explainLeader(c, p)
	}
	return reason.Join(seen, state, reason.Plain(p.Note()))
}

func (g *balanceLoad) explainLeader(c *model.Cluster, p *model.Partition) string {
	n := p.Leader()
	busy := busyNode(n)
	switch {
	case !c.IsAboveFloor(n.Work()):
		return reason.Sprintf("Its leader, node %s, is below the hot-floor of %s operations a second, so there is nothing to relieve.", n.ID, c.Policy.HotFloor)
	case c.Excess(n) == 0:
		return reason.Sprintf("Its leader, node %s, carries %s the mean load, so there is nothing to relieve.", n.ID, busy.Ratio)
	case !n.IsOverloaded() && c.Excess(n) <= model.Slack:
		return reason.Sprintf("%s That is too little to be worth a step.", busy)
	case !n.IsOverloaded():
		return reason.Sprintf("%s That has lasted %s, which is too brief to act on.", busy, c.Since(n.BusySince()))
	}
	text := reason.Plain(busy)
	if why := g.lastRefusal(p).why; why != nil {
		text += reason.Sprintf(" The partition is not split, because %s.", why)
	}
	switch {
	case c.IsPinned(p):
		text += reason.Sprintf(" It stays where an operator put it for another %s.", coolDownLeft(c, p.OperatorMoved))
	case p.IsResting():
		text += " It has been moved several times lately, so it stays where it is for now."
	case g.stuck[n.ID] != nil:
		text += reason.Sprintf(" Nothing is moved, because %s.", g.stuck[n.ID])
	}
	return text
}
