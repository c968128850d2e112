package goal

import (
	"slices"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
)

// firstLeaders chooses who leads each new piece of a partition that is split for load, given every
// piece's share of that load. Naming them in the split shares the load among the partition's voters
// at once, with no further step.
func firstLeaders(c *model.Cluster, p *model.Partition, shares []float64) []keyspace.NodeID {
	if !c.Policy.IsOn(placement.MoveLeader) {
		return nil
	}
	whole, loads := p.LeaderWork()[model.Answered], map[*model.Node]float64{}
	for _, n := range p.Voters() {
		loads[n] = n.Work()[model.Answered]
	}
	loads[p.Leader()] -= whole
	sizes := slices.Clone(shares)
	for i := range sizes {
		sizes[i] *= whole
	}
	return shareOut(p, loads, sizes)
}

// shareOut gives each piece to the voter with the least load so far, and returns the leaders of all
// pieces but the first. That one stays with the partition's leader, and so do pieces with no load.
func shareOut(p *model.Partition, loads map[*model.Node]float64, pieces []float64) (leaders []keyspace.NodeID) {
	for i, load := range pieces {
		best := p.Leader()
		for _, n := range p.Voters() {
			if i > 0 && load > 0 && loads[n] < loads[best] && model.LeaderMove(p, n).IsAllowed() {
				best = n
			}
		}
		loads[best] += load
		leaders = append(leaders, best.ID)
	}
	return leaders[1:]
}

// sharesAt returns the share of a profile's load that falls in each piece between some split keys.
func sharesAt(profile []hotspot.Slice, keys []keyspace.Address) []float64 {
	shares, total := make([]float64, len(keys)+1), 0.0
	for _, s := range profile {
		piece, _ := slices.BinarySearch(keys, s.Start.Next())
		shares[piece], total = shares[piece]+float64(s.Heat), total+float64(s.Heat)
	}
	for i := range shares {
		shares[i] /= max(total, 1)
	}
	return shares
}
