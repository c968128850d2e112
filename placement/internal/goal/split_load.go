package goal

import (
	"cmp"
	"math"
	"slices"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	maxPieces = 16
	// leastPiece is the smallest load that is worth a partition, as a fraction of the mean load.
	leastPiece = 0.06
	// A split key may divide scans worth this share of a piece's load. Each of those scans becomes two.
	maxCrossing = 0.25
	// A surge with more than dominantShare of its pool's load is split into equal pieces.
	dominantShare = 0.4
)

// loadSplit is the keys that divide a partition into pieces, and each piece's share of the load.
type loadSplit struct {
	keys   []keyspace.Address
	shares []float64
}

// isOversized reports whether a partition is so much more than one node should carry that moves need
// not be tried first. The limit is higher for a piece of a recent split, because a load that wanders
// makes each piece look too large in its turn.
func isOversized(c *model.Cluster, p *model.Partition) bool {
	limit := 1.3
	if isNewPiece(c, p) {
		limit = 3.3
	}
	// If its node has many such partitions, it is better to move it first and split it where it lands.
	return p.LeaderWork()[model.Answered] > max(limit*p.Pool().Mean()[model.Answered], p.Leader().Work()[model.Answered]/4)
}

func isNewPiece(c *model.Cluster, p *model.Partition) bool {
	return p.IsPlacedForLoad() && c.Since(p.ResizedAt()) < 2*calmTime
}

// chooseSplit returns where to split a partition so that other nodes can take its load, or why nowhere.
func (r relief) chooseSplit(p *model.Partition, by model.Measure) (loadSplit, reason.Reason) {
	c, n := r.c, r.from
	if c.Policy.IsOff(placement.Split) {
		return loadSplit{}, c.Policy.Setting(placement.Split)
	}
	if p.IsScattered() && takesSequence(c, p) {
		return loadSplit{}, reason.SequenceInLanes
	}
	wanted := r.wantedShares(p, by)
	if len(wanted) < 2 {
		return loadSplit{}, reason.NoNodeForPiece
	}
	// A piece must also be large enough, beside the node's whole load, to be worth a move.
	least := max(0.75*leastPiece*n.Pool().Mean()[by], 1.5*leastRelief(n)*n.Work()[by]) / p.WorkOn(n)[by]
	profile := loadProfile(c, p)
	if why := whyFutile(profile, c.Policy.HotFloor); why != nil {
		return loadSplit{}, why
	}
	joined := joinFutile(profile)
	chosen, why := splitProfile(joined, wanted, least)
	switch {
	case why == nil:
	case takesSequence(c, p):
		return loadSplit{}, reason.SequenceMovesOn
	case len(joined) < len(profile):
		return loadSplit{}, reason.OnlyFutileBoundary
	default:
		return loadSplit{}, why
	}
	if best, _ := r.bestMoves(p.Piece(slices.Min(chosen.shares))); best.gain == 0 {
		return loadSplit{}, reason.NoNodeForPiece
	}
	return chosen, nil
}

// wantedShares returns the shares of a partition's load that would fill its own node, and then the
// idlest other nodes, up to the mean. They add up to 1. With two nodes that is a split at the load
// median. With more, it saves the rounds of halving, which could only ever give a power of two.
func (r relief) wantedShares(p *model.Partition, by model.Measure) []float64 {
	// In a large cluster that is mostly idle, the mean would be too small a piece.
	smallest := float64(r.c.Policy.HotFloor) / 4
	whole, mean := p.WorkOn(r.from)[by], max(r.from.Pool().Mean()[by], smallest)
	// Just after a large surge, the other nodes' loads are out of date, so the pieces are made equal.
	if pool := r.from.Pool(); r.c.IsSurging() && whole > dominantShare*pool.Total()[by] {
		count := max(1, min(r.nodesForSurge(p), maxPieces, int(whole/max(smallest, 1))))
		return slices.Repeat([]float64{1 / float64(count)}, count)
	}
	shed := min(r.from.Work()[by]-mean, whole)
	var rooms []float64
	for _, other := range r.from.Pool().Usable() {
		if other.MayLead() && other.Work()[by] < mean {
			rooms = append(rooms, max(mean-other.Work()[by], leastPiece*mean))
		}
	}
	slices.SortFunc(rooms, func(a, b float64) int { return cmp.Compare(b, a) })

	var pieces []float64
	if whole-shed >= leastPiece*mean {
		pieces = append(pieces, whole-shed)
	}
	sum := whole - shed
	for _, room := range rooms {
		// A small remainder is shared among the pieces, and does not become a piece itself.
		if len(pieces) == maxPieces || whole-sum < leastPiece*max(0.75*mean, whole) {
			break
		}
		piece := min(room, whole-sum)
		pieces, sum = append(pieces, piece), sum+piece
	}
	sum = 0
	for _, piece := range pieces {
		sum += piece
	}
	for i := range pieces {
		pieces[i] /= sum
	}
	return pieces
}

// nodesForSurge returns how many nodes should each lead a piece of a surge. Every piece costs raft rounds of
// its own on all its replicas. So if spread keys are hot too, the surge gets only its share of the nodes, and
// their reads fill the rest, since clients send those to the quickest node.
func (r relief) nodesForSurge(p *model.Partition) int {
	usable := r.from.Pool().Usable()
	nodes, own := slicex.Count(usable, (*model.Node).MayLead), p.Load().Sum()
	spread := r.c.SpreadReadsPerNode() * float64(len(usable))
	return min(nodes, max(len(p.Voters()), int(float64(nodes)*own/(own+spread))+1))
}

// splitProfile divides a profile as near to the wanted shares as hot keys and scans allow, into pieces
// that have at least the least share. If it finds no split key, it says why.
func splitProfile(profile []hotspot.Slice, wanted []float64, least float64) (loadSplit, reason.Reason) {
	// below[i] is the share of the load that lies before slice i.
	below := make([]float64, len(profile)+1)
	for i, s := range profile {
		below[i+1] = below[i] + float64(s.Heat)
	}
	total := below[len(profile)]
	if total == 0 {
		return loadSplit{}, reason.TooFewSamples
	}
	for i := range below {
		below[i] /= total
	}

	var chosen loadSplit
	var target, done float64
	crossed := 0.0
	for _, share := range wanted[:len(wanted)-1] {
		target += share
		best := 0
		for i := 1; i < len(profile); i++ {
			smaller := min(below[i]-done, 1-below[i])
			if smaller < least {
				continue
			}
			if crossing := float64(profile[i].Crossing) / total; crossing > maxCrossing*smaller {
				crossed = max(crossed, crossing)
			} else if best == 0 || math.Abs(below[i]-target) < math.Abs(below[best]-target) {
				best = i
			}
		}
		// If a hot key has carried the last split key past this target, there is nothing to add.
		if best == 0 || done > 0 && target-done < below[best]-target {
			continue
		}
		chosen.keys, chosen.shares = append(chosen.keys, profile[best].Start), append(chosen.shares, below[best]-done)
		done = below[best]
	}
	chosen.shares = append(chosen.shares, 1-done)
	switch {
	case len(chosen.keys) > 0:
		return chosen, nil
	case crossed > 0:
		return loadSplit{}, reason.CrossingScans{Share: reason.Share(min(crossed, 1))}
	}
	top := slices.MaxFunc(profile, func(a, b hotspot.Slice) int { return cmp.Compare(a.Heat, b.Heat) })
	return loadSplit{}, reason.OneKey{Key: top.Start, Share: reason.Share(float64(top.Heat) / total)}
}
