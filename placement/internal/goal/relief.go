package goal

import (
	"cmp"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// A move must leave its target this far below where its source was, as a fraction of the mean.
	moveMargin = 0.03
	// A copy slows its nodes while it runs, so it has to pay for itself in the time that the heat will
	// last. That is taken to be as long again as the heat has lasted. A copy that gains fullGain waits
	// until the heat is as old as the copy will take, and one that gains less waits longer in
	// proportion, up to maxPayback times as long.
	fullGain, maxPayback = 0.5, 12
	// That wait is no longer than this, however large the copy is.
	maxPaybackTime = time.Minute
	// A split gains little until its pieces have moved apart. So for followUpTime after one, small pieces
	// are copied without waiting, and large ones count as gaining fullGain once the incident is no longer new.
	followUpTime = 30 * time.Second
	// In the choice among moves, a copy of a partition that is not small counts for this much of its gain.
	largeDiscount = 0.6
	// A node is only mildly busy if its excess is below mildExcess, and another node's is above that and twice as large.
	mildExcess = 0.5
)

// relief searches, within one pass, for the moves and splits that would take load off one node.
type relief struct {
	c    *model.Cluster
	plan *model.Plan
	from *model.Node
	// targets holds the nodes that are most worth trying as targets for a replica.
	targets []*model.Node
	// bottleneck is a far busier node, if there is one and large copies are to wait because of it.
	bottleneck *model.Node
}

func newRelief(c *model.Cluster, plan *model.Plan, from *model.Node) relief {
	return relief{c, plan, from, lowestScoring(plan, from, func(n *model.Node) float64 {
		work, mean := n.Work(), n.Pool().Mean()
		return work[model.Answered]/mean[model.Answered] + work[model.Spent]/mean[model.Spent] + float64(n.Copies())*0.01
	}), bottleneckBeside(c, from)}
}

// bottleneckBeside returns the node that limits a pool which is short of CPU, if n is only mildly busy
// beside it. The busiest node is relieved first, so what is left of its load is usually one key. A large copy
// for n would then raise no throughput, and would slow every caller of the copy's nodes for seconds.
func bottleneckBeside(c *model.Cluster, n *model.Node) *model.Node {
	nodes := n.Pool().Usable()
	starved := slices.ContainsFunc(nodes, func(other *model.Node) bool { return c.Since(other.StarvedAt()) < time.Minute })
	if !starved || c.Excess(n) >= mildExcess {
		return nil
	}
	if busiest := slices.MaxFunc(nodes, func(a, b *model.Node) int { return cmp.Compare(c.Excess(a), c.Excess(b)) }); c.Excess(busiest) > max(2*c.Excess(n), mildExcess) {
		return busiest
	}
	return nil
}

// scoredMove is a move and how much it evens the load. A gain of 0 stands for no move.
type scoredMove struct {
	model.Move
	gain float64
}

// worth ranks moves.
func (m scoredMove) worth() float64 {
	if m.Copies && !m.Partition.IsSmall() {
		return m.gain * largeDiscount
	}
	return m.gain
}

// bestMoves returns the move that gains most, and the best move that can start now and is not a poor
// substitute for that one.
func (r relief) bestMoves(partitions ...*model.Partition) (best, ready scoredMove) {
	try := func(m model.Move) {
		if !m.IsAllowed() {
			return
		}
		scored := scoredMove{m, r.gain(m)}
		if scored.worth() > best.worth() {
			best = scored
		}
		if scored.worth() > ready.worth() && !m.Partition.IsResting() && r.pays(scored) && r.plan.CanStart(m) {
			ready = scored
		}
	}
	// A small partition that is on the move can soon move again, which may spare the copy of a large one.
	smallPending := slices.ContainsFunc(r.from.Partitions(), func(p *model.Partition) bool {
		return p.IsSmall() && p.IsOn(r.from) && p.Step() != nil && p.Step().Copies()
	})
	for _, p := range partitions {
		if r.c.IsPinned(p) {
			continue
		}
		if p.Leader() == r.from && !r.c.Policy.IsOff(placement.MoveLeader) {
			for _, to := range p.Voters() {
				try(model.LeaderMove(p, to))
			}
		}
		if !r.c.Policy.IsOff(placement.MoveReplica) && (p.IsSmall() || !smallPending) {
			for _, to := range r.targets {
				try(model.ReplicaMove(p, r.from, to))
			}
		}
	}
	if ready.Copies && ready.worth() < best.worth()/2 {
		ready = scoredMove{}
	}
	return best, ready
}

// pays reports whether the node's excess load has lasted long enough to be worth a move's cost.
func (r relief) pays(m scoredMove) bool {
	c, p := r.c, m.Partition
	followsSplit := p.IsPlacedForLoad() && c.Since(p.ResizedAt()) < followUpTime && c.Excess(r.from) > model.Slack
	if !m.Copies || followsSplit && p.IsSmall() {
		return true
	}
	if r.sparesCopy(p) {
		return false
	}
	lasted, times := c.Since(r.from.BusySince()), min(max(fullGain/m.gain, 1), maxPayback)
	if followsSplit && !c.IsSurging() {
		lasted, times = max(lasted, c.Since(p.ResizedAt())), 1
	}
	return lasted >= min(time.Duration(times*float64(c.CopyTime(p))), maxPaybackTime)
}

// sparesCopy reports whether a partition's copy waits because another node is the bottleneck.
func (r relief) sparesCopy(p *model.Partition) bool { return r.bottleneck != nil && !p.IsSmall() }

// whyNoCopy explains a copy that does not pay.
func (r relief) whyNoCopy(p *model.Partition) reason.Reason {
	if r.sparesCopy(p) {
		return reason.NotTheBottleneck{Busiest: r.bottleneck.ID}
	}
	return reason.CopyDoesNotPay{Takes: r.c.CopyTime(p), Lasted: r.c.Since(r.from.BusySince())}
}

// leastRelief returns the share of a node's load that a move must take off it. The share is smaller
// if the load comes in many small partitions.
func leastRelief(n *model.Node) float64 { return min(0.03, 0.5/float64(len(n.Partitions())+1)) }

// gain returns how much a move evens the load, or 0 if the move is not worth making.
func (r relief) gain(m model.Move) float64 {
	pool := m.From.Pool()
	if m.To.Pool() != pool {
		return 0
	}
	moved, from, to, mean := m.Work(), m.From.Work(), m.To.Work(), pool.Mean()
	if _, by := pool.Ratio(from); moved[by] < from[by]*leastRelief(m.From) {
		return 0
	}
	var gain, size float64
	for by := range moved {
		x := moved[by] / mean[by]
		gain += x * ((from[by]-to[by])/mean[by] - x)
		size += x
	}
	// The margin grows with the load that is moved, as the error in measuring that load does.
	if gain < size*moveMargin*max(1, 2*size) {
		return 0
	}
	if m.Copies { // A transfer of leadership costs nothing, and a small replica less than a large one.
		gain *= 0.8 / (1 + float64(m.Partition.Bytes())/(64<<20))
	}
	if r.c.IsAvoided(m.To) {
		gain /= 4
	}
	return gain
}
