package goal

import (
	"maps"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// diskMoveInterval is the pause between moves off a full disk. The space of a replica that has left
// comes back only with compaction.
const diskMoveInterval = 10 * time.Second

// freeDisks moves the largest replicas off nodes whose disks are nearly full.
type freeDisks struct {
	idle
	// movedAt says when a replica was last moving off each node.
	movedAt map[keyspace.NodeID]time.Time
}

func newFreeDisks() *freeDisks { return &freeDisks{movedAt: map[keyspace.NodeID]time.Time{}} }

func (g *freeDisks) Act(c *model.Cluster, plan *model.Plan) {
	maps.DeleteFunc(g.movedAt, func(_ keyspace.NodeID, at time.Time) bool { return c.Since(at) >= diskMoveInterval })
	for _, from := range c.Usable() {
		if _, paused := g.movedAt[from.ID]; !paused && from.Fullness(0) > model.FullDisk && plan.CanSearch() && freeDisk(c, plan, from) {
			g.movedAt[from.ID] = c.Now
		}
	}
}

// freeDisk reports whether a replica is now moving off the node.
func freeDisk(c *model.Cluster, plan *model.Plan, from *model.Node) bool {
	targets := lowestScoring(plan, from, func(n *model.Node) float64 { return n.Fullness(0) })
	var best model.Move
	for _, p := range from.Partitions() {
		if step := p.Step(); step != nil && step.From == from.ID && step.Copies() {
			return true
		}
		if !p.IsFree() || c.IsPinned(p) || p.SizeBytes == 0 || best.Partition != nil && p.SizeBytes <= best.Partition.SizeBytes {
			continue
		}
		for _, to := range targets {
			if m := model.ReplicaMove(p, from, to); to.Fullness(p.SizeBytes) < model.TightDisk && m.IsAllowed() && plan.CanStart(m) {
				best = m
				break
			}
		}
	}
	p := best.Partition
	return p != nil && plan.Start(p, best.Step(), reason.DiskFull{
		Partition: p.ID, Size: sizeOf(p), From: from.ID, To: best.To.ID, FromFull: reason.Share(from.Fullness(0)), ToFull: reason.Share(best.To.Fullness(0)),
	})
}
