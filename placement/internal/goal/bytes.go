package goal

import (
	"cmp"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// Two nodes are uneven if one holds less than evenShare of the other's bytes, and at least minByteGap fewer.
	evenShare  = 0.85
	minByteGap = 1 << 20
	// unevenTime is how long a node must have held too much before it gives any of it away.
	unevenTime = 10 * time.Second
	// maxSwapChoices bounds the replicas of each node that one search compares.
	maxSwapChoices = 32
)

// evenBytes evens out how much data the nodes of each pool hold, once their counts of replicas are even.
// It swaps a large replica for a small one. That leaves the counts as they are and always narrows the
// gap, so neither this goal nor evenCounts has cause to take a swap back.
type evenBytes struct {
	idle
	// unevenSince says since when each node has held clearly more than the emptiest of its pool.
	unevenSince map[keyspace.NodeID]time.Time
}

func (g *evenBytes) Watch(c *model.Cluster) {
	since := map[keyspace.NodeID]time.Time{}
	for _, pool := range c.Pools() {
		if len(pool.Usable()) == 0 {
			continue
		}
		emptiest := slices.MinFunc(pool.Usable(), byBytes)
		for _, n := range pool.Usable() {
			if byteGap(n, emptiest) > 0 {
				since[n.ID] = c.HeldSince(g.unevenSince[n.ID], true)
			}
		}
	}
	g.unevenSince = since
}

func (g *evenBytes) Tidy(c *model.Cluster, plan *model.Plan) {
	if len(g.unevenSince) == 0 {
		return
	}
	for _, pool := range c.Pools() {
		if isRecovering(c, pool) {
			continue
		}
		for _, from := range slices.Backward(slices.SortedStableFunc(slices.Values(pool.Usable()), byBytes)) {
			since, uneven := g.unevenSince[from.ID]
			due := uneven && c.Since(since) >= unevenTime && isCalm(c, from) && from.Copies() == 0
			if due && !plan.IsFull() && plan.CanSearch() && !swapReplicas(c, plan, from) {
				g.unevenSince[from.ID] = c.Now // Some gaps can never be closed, and must not cost a search in every pass.
			}
		}
	}
}

func byBytes(a, b *model.Node) int { return cmp.Compare(a.Bytes(), b.Bytes()) }

// byteGap returns how much more one node holds than another, or 0 if that is too little to act on.
func byteGap(more, less *model.Node) int64 {
	if gap := more.Bytes() - less.Bytes(); gap >= minByteGap && float64(less.Bytes()) < evenShare*float64(more.Bytes()) {
		return gap
	}
	return 0
}

// narrows reports whether moving some bytes leaves at most half of a gap on the other side.
func narrows(gap, moved int64) bool { return moved <= gap*3/4 }

// swapReplicas plans one swap between a node and one that holds clearly less, if any is worth its copies.
// It reports whether it did, or may yet once other copies have ended.
func swapReplicas(c *model.Cluster, plan *model.Plan, from *model.Node) (hopeful bool) {
	for _, to := range lowestScoring(plan, from, func(n *model.Node) float64 { return float64(n.Bytes()) }) {
		gap := byteGap(from, to)
		if gap == 0 || to.Copies() > 0 || isUneven(from.Replicas(), to.Replicas()) {
			hopeful = hopeful || gap > 0 && to.Copies() > 0
			continue
		}
		plan.CountSearch()
		large := slices.DeleteFunc(harmlessMoves(c, from, to), func(m model.Move) bool { return m.Partition.Bytes() == 0 })
		small := harmlessMoves(c, to, from)
		there, back := bestSwap(plan, gap, evenSample(large), small[:min(len(small), maxSwapChoices)])
		if there.Partition == nil {
			continue
		}
		why := reason.UnevenBytes{
			Fuller: from.ID, Emptier: to.ID, Most: reason.Bytes(from.Bytes()), Least: reason.Bytes(to.Bytes()),
			Large: there.Partition.ID, Small: back.Partition.ID, LargeSize: reason.Bytes(there.Partition.Bytes()), SmallSize: reason.Bytes(back.Partition.Bytes()),
		}
		plan.Start(there.Partition, there.Step(), why)
		plan.Start(back.Partition, back.Step(), why)
		return true
	}
	return hopeful
}

// harmlessMoves returns the moves of replicas from one node to another, the smallest replica first.
func harmlessMoves(c *model.Cluster, from, to *model.Node) (moves []model.Move) {
	for _, p := range from.Partitions() {
		if m := model.ReplicaMove(p, from, to); isHarmless(c, m) && m.IsAllowed() {
			moves = append(moves, m)
		}
	}
	slices.SortStableFunc(moves, func(a, b model.Move) int { return cmp.Compare(a.Partition.Bytes(), b.Partition.Bytes()) })
	return moves
}

// evenSample returns at most maxSwapChoices of some moves, evenly spaced and ending with the last.
func evenSample(moves []model.Move) []model.Move {
	sample := make([]model.Move, min(len(moves), maxSwapChoices))
	for i := range sample {
		sample[i] = moves[(i+1)*len(moves)/len(sample)-1]
	}
	return sample
}

// bestSwap returns the two moves that come closest to closing a gap, or zero moves. A swap must shift at
// least a quarter of its large replica, so that the bytes copied stay in proportion to the gain.
func bestSwap(plan *model.Plan, gap int64, large, small []model.Move) (there, back model.Move) {
	bestLeft := gap
	for _, l := range large {
		for _, s := range small {
			moved := l.Partition.Bytes() - s.Partition.Bytes()
			left := max(gap-2*moved, 2*moved-gap)
			if left < bestLeft && narrows(gap, moved) && moved >= max(l.Partition.Bytes()/4, minByteGap/16) && plan.CanStartBoth(l, s) {
				there, back, bestLeft = l, s, left
			}
		}
	}
	return there, back
}
