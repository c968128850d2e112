package goal

import (
	"cmp"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// maxChainNodes bounds the search for a chain of leadership transfers.
const maxChainNodes = 32

// evenCounts evens out how many replicas and how many leaders the nodes of each pool have, as far as
// that leaves their load as even as it is.
type evenCounts struct{ idle }

func (evenCounts) Tidy(c *model.Cluster, plan *model.Plan) {
	for _, pool := range c.Pools() {
		// Each node gives one replica in a pass, so that the fullest few do not give all that is taken.
		nodes, recovering := mostFirst(pool, (*model.Node).Replicas), isRecovering(c, pool)
		for _, from := range nodes {
			if recovering || plan.IsFull() || !plan.CanSearch() || !isUneven(from.Replicas(), nodes[len(nodes)-1].Replicas()) {
				break
			}
			if isCalm(c, from) {
				giveReplica(c, plan, from)
			}
		}
		nodes = slices.DeleteFunc(mostFirst(pool, (*model.Node).Leaders), func(n *model.Node) bool { return !n.MayLead() })
		for _, from := range nodes {
			for isCalm(c, from) && plan.CanSearch() && isUneven(from.Leaders(), nodes[len(nodes)-1].Leaders()) && giveLeader(c, plan, from) {
			}
		}
	}
}

func mostFirst(pool *model.Pool, count func(*model.Node) int) []*model.Node {
	nodes := slices.Clone(pool.Usable())
	slices.SortStableFunc(nodes, func(a, b *model.Node) int { return cmp.Compare(count(b), count(a)) })
	return nodes
}

// isUneven reports whether one count is far enough above another for something to be moved.
func isUneven(more, fewer int) bool { return more-fewer > max(1, more/20) }

// isCalm reports whether a node's counts and load are no longer a passing state of some remedy.
func isCalm(c *model.Cluster, n *model.Node) bool { return c.Since(n.DisturbedAt()) >= 2*calmTime }

// isRecovering reports whether, within the last minute, one of a pool's nodes has been short of CPU and has
// also seen a surge or a step for load. A copy that only evens the counts would slow it again.
func isRecovering(c *model.Cluster, pool *model.Pool) bool {
	return slices.ContainsFunc(pool.Usable(), func(n *model.Node) bool {
		return max(c.Since(n.StarvedAt()), min(c.Since(n.DisturbedAt()), c.IncidentAge())) < time.Minute
	})
}

// isHarmless reports whether a move for the counts or the bytes would undo nothing that was done for load.
func isHarmless(c *model.Cluster, m model.Move) bool {
	p, pool := m.Partition, m.To.Pool()
	if !p.IsFree() || p.IsScattered() || c.IsPinned(p) || c.Since(p.ResizedAt()) < placement.SettleTime ||
		c.IsAvoided(m.To) || !isCalm(c, m.To) || pool != m.From.Pool() {
		return false
	}
	if c.Policy.Adaptive == placement.Off {
		return true
	}
	if p.IsPlacedForLoad() {
		return false
	}
	moved := m.Work()
	after := m.To.Work().Plus(moved)
	afterRatio, _ := pool.Ratio(after)
	movedRatio, _ := pool.Ratio(moved)
	return !c.IsAboveFloor(after) || afterRatio <= 1+c.Tolerance(pool)/2 || movedRatio < model.Negligible/2
}

func giveReplica(c *model.Cluster, plan *model.Plan, from *model.Node) {
	targets := lowestScoring(plan, from, func(n *model.Node) float64 {
		if !c.CanCopy(n) {
			return float64(from.Replicas())
		}
		return float64(n.Replicas())
	})
	for _, to := range targets {
		if !isUneven(from.Replicas(), to.Replicas()) || !c.CanCopy(to) {
			continue
		}
		var best *model.Partition
		for _, p := range from.Partitions() {
			if m := model.ReplicaMove(p, from, to); (best == nil || isBetterToGive(p, best, from, to)) && isHarmless(c, m) && m.IsAllowed() && plan.CanStart(m) {
				best = p
			}
		}
		if best != nil {
			plan.Start(best, model.ReplicaMove(best, from, to).Step(),
				reason.UnevenReplicas{Partition: best.ID, Size: sizeOf(best), From: from.ID, To: to.ID, Most: from.Replicas(), Fewest: to.Replicas()})
			return
		}
	}
}

// isBetterToGive reports whether one replica is a better choice than another to even two nodes' counts.
// The best is the smallest that carries its share of any gap in their bytes, so that the moves close both
// gaps together. It takes leadership along only if that helps.
func isBetterToGive(a, b *model.Partition, from, to *model.Node) bool {
	gap := byteGap(from, to)
	share := gap / int64(from.Replicas()-to.Replicas())
	cost := func(p *model.Partition) (misfit int, distance int64) {
		distance = max(p.Bytes()-share, share-p.Bytes())
		if (p.Leader() == from) != isUneven(from.Leaders(), to.Leaders()) {
			distance = 2*distance + 1
		}
		return rank(gap > 0 && !narrows(gap, p.Bytes()), p.Bytes() < share), distance
	}
	misfitA, distanceA := cost(a)
	misfitB, distanceB := cost(b)
	return cmp.Or(cmp.Compare(misfitA, misfitB), cmp.Compare(distanceA, distanceB)) < 0
}

// giveLeader passes one leader from a node to another that has clearly fewer, and reports whether it did.
func giveLeader(c *model.Cluster, plan *model.Plan, from *model.Node) bool {
	search := chainSearch{
		partitions: (*model.Node).Partitions, leaders: (*model.Node).Leaders, isUneven: isUneven, maxNodes: maxChainNodes,
		mayMove: func(m model.Move) bool { return isHarmless(c, m) && plan.CanStart(m) },
	}
	chain := search.shortest(plan, from)
	return chain != nil && search.start(plan, chain)
}
