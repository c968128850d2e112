package goal

import (
	"cmp"
	"time"

	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// regroupTime is how long after a change of dedicated nodes the moves that follow it hold other goals
// back. Load figures say little while many replicas are on their way, but a long move must not keep
// everything else waiting.
const regroupTime = 20 * time.Second

// moveMisplaced moves replicas into their partitions' pools. With freeze, it also keeps the later
// goals from acting on the load of the nodes involved.
func moveMisplaced(c *model.Cluster, plan *model.Plan, freeze bool) {
	if len(c.Pools()) == 1 {
		return
	}
	for _, p := range c.Partitions() {
		if !p.IsMisplaced() || c.IsPinned(p) {
			continue
		}
		if p.IsFree() && moveIntoPool(c, plan, p) {
			plan.Reserve(p)
		}
		if freeze && (p.IsReserved() || p.Step() != nil) {
			plan.Freeze(p)
		}
	}
}

// moveIntoPool moves one misplaced replica, the leader's if it can. It reports whether the partition
// has such a move to make, whether or not that could start.
func moveIntoPool(c *model.Cluster, plan *model.Plan, p *model.Partition) (possible bool) {
	if !plan.CanSearch() || !c.CanCopy(p.Leader()) {
		return true
	}
	plan.CountSearch()
	var best model.Move
	for _, from := range p.Voters() {
		if from.Pool() == p.Pool() || best.Partition != nil && from != p.Leader() {
			continue
		}
		for _, to := range p.Pool().Usable() {
			if m := model.ReplicaMove(p, from, to); m.IsAllowed() {
				if possible = true; plan.CanStart(m) && (best.From != from || to.Replicas() < best.To.Replicas()) {
					best = m
				}
			}
		}
	}
	if best.Partition == nil {
		if !possible {
			plan.Note(p, reason.NoNodeInPool)
		}
		return possible
	}
	step, t := best.Step(), cmp.Or(p.Pool().Owner(), best.From.Pool().Owner())
	step.Diagnosis = diagnosisFor(t)
	plan.Start(p, step, reason.Misplaced{
		Tenant: t.Tenant, Nodes: t.Nodes, Partition: p.ID, Size: sizeOf(p), From: step.From, To: step.To, Foreign: p.Pool().Owner() == nil,
	})
	return true
}
