package goal

import (
	"slices"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// chainSearch looks for transfers that together pass one leader from a node to another that has clearly
// fewer. If the two share no partition, each node in between takes one leader and passes one on.
type chainSearch struct {
	// partitions returns those that a node may pass on if it leads them, and leaders how many it leads.
	partitions func(*model.Node) []*model.Partition
	leaders    func(*model.Node) int
	isUneven   func(more, fewer int) bool
	mayMove    func(model.Move) bool
	// maxNodes bounds the search.
	maxNodes int
	// These two go into the steps, if the partitions are lanes.
	lanes     reason.Reason
	diagnosis hotspot.Diagnosis
}

// shortest returns a chain with the fewest transfers, the giver's first, or nil if it finds none.
func (s chainSearch) shortest(plan *model.Plan, giver *model.Node) []model.Move {
	chains, most := map[*model.Node][]model.Move{giver: nil}, s.leaders(giver)
	for queue := []*model.Node{giver}; len(queue) > 0 && len(chains) <= s.maxNodes; queue = queue[1:] {
		plan.CountSearch()
		var taker *model.Node
		for _, p := range s.partitions(queue[0]) {
			if p.Leader() != queue[0] || !p.IsFree() {
				continue
			}
			for _, to := range p.Voters() {
				m := model.LeaderMove(p, to)
				if _, reached := chains[to]; reached || !m.IsAllowed() || !s.mayMove(m) {
					continue
				}
				chains[to], queue = append(slices.Clone(chains[m.From]), m), append(queue, to)
				if s.isUneven(most, s.leaders(to)) && (taker == nil || s.leaders(to) < s.leaders(taker)) {
					taker = to
				}
			}
		}
		if taker != nil {
			return chains[taker]
		}
	}
	return nil
}

// start starts a chain's transfers, and reports whether all of them started.
func (s chainSearch) start(plan *model.Plan, chain []model.Move) bool {
	giver, taker := chain[0].From, chain[len(chain)-1].To
	why := reason.UnevenLeaders{Lanes: s.lanes, Giver: giver.ID, Taker: taker.ID, Most: s.leaders(giver), Fewest: s.leaders(taker)}
	for _, m := range chain {
		step := m.Step()
		step.Diagnosis, why.Partition, why.From, why.To = s.diagnosis, m.Partition.ID, m.From.ID, m.To.ID
		if !plan.Start(m.Partition, step, why) {
			return false
		}
	}
	return true
}
