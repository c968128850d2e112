package goal

import (
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// A merge is proposed in Observe mode only while the pass has made fewer proposals than this.
const maxMergeProposals = 8

// mergeCooled merges neighbours that are small and have been cool for a cool-down.
type mergeCooled struct{ idle }

func (mergeCooled) Undo(c *model.Cluster, plan *model.Plan) {
	if c.Policy.IsOff(placement.Merge) {
		return
	}
	partitions := c.Partitions()
	for i := 1; i < len(partitions); i++ {
		left, right := partitions[i-1], partitions[i]
		if mergeObstacleOf(c, left, right) != noObstacle {
			continue
		}
		i++ // The right one cannot also merge with its other neighbour.
		if !c.Policy.IsOn(placement.Merge) {
			if len(plan.Result().Observed) < maxMergeProposals {
				plan.Propose(mergeStep(left, right), cooled(c, left, right))
			}
			continue
		}
		if left.IsFree() && right.IsFree() && !plan.IsFull() {
			merge(c, plan, left, right)
		}
		plan.Reserve(left)
		plan.Reserve(right)
		if left.Step() != nil || right.Step() != nil {
			plan.MarkDisturbed(left)
			plan.MarkDisturbed(right)
		}
	}
}

// mergeObstacle is why two partitions are not merged. It is a plain number because it is worked out for
// every pair of neighbours in every pass.
type mergeObstacle int

const (
	noObstacle mergeObstacle = iota
	notNeighbours
	splitByOperator
	tenantEdge
	tooLarge
	tooWarm
	unmeasured
	movedByOperator
	unhealthy
)

func mergeObstacleOf(c *model.Cluster, left, right *model.Partition) mergeObstacle {
	switch {
	case left.IsSystem() || left.Range.End != right.Range.Start:
		return notNeighbours
	case right.OperatorSplit:
		return splitByOperator
	case isTenantEdge(c, left, right):
		return tenantEdge
	case left.Bytes()+right.Bytes() > c.Policy.SplitBytes/2: // The result would soon be split again.
		return tooLarge
	case c.Since(right.WarmAt()) < c.Policy.CoolDown:
		return tooWarm
	case !left.IsMeasured() || !right.IsMeasured():
		return unmeasured
	case c.IsPinned(left) || c.IsPinned(right):
		return movedByOperator
	case left.Step() == nil && !left.IsHealthy() || right.Step() == nil && !right.IsHealthy():
		return unhealthy
	}
	return noObstacle
}

func isTenantEdge(c *model.Cluster, left, right *model.Partition) bool {
	// While only one of a tenant's edges has been split, no partition belongs to the tenant yet.
	return left.Tenant() != right.Tenant() || slices.ContainsFunc(c.Tenants(), func(t *model.Tenant) bool {
		return !t.IsSplitOff() && keyspace.TenantRange(t.Tenant).Overlaps(keyspace.Range{Start: left.Range.Start, End: right.Range.End})
	})
}

func mergeStep(left, right *model.Partition) placement.Step {
	step := left.NewStep(placement.Merge)
	step.Right = right.Descriptor
	return step
}

func cooled(c *model.Cluster, left, right *model.Partition) reason.Cooled {
	return reason.Cooled{Left: left.ID, Right: right.ID, For: c.Since(right.WarmAt()), Heat: reason.Rate(left.Heat() + right.Heat()), Size: sizeOf(left) + sizeOf(right)}
}

// merge plans the merge or, if the two are not on the same nodes yet, a move of the smaller one.
func merge(c *model.Cluster, plan *model.Plan, left, right *model.Partition) {
	smaller, larger := right, left
	if left.Bytes() < right.Bytes() {
		smaller, larger = left, right
	}
	if len(smaller.Voters()) != len(larger.Voters()) {
		return
	}
	why := cooled(c, left, right)
	if slicex.Count(smaller.Voters(), larger.IsOn) == len(smaller.Voters()) {
		plan.Start(left, mergeStep(left, right), why)
		return
	}
	for _, from := range smaller.Voters() {
		for _, to := range larger.Voters() {
			if m := model.ReplicaMove(smaller, from, to); !larger.IsOn(from) && m.IsAllowed() && plan.CanStart(m) {
				why.Moved, why.From, why.To = smaller.ID, from.ID, to.ID
				plan.Start(smaller, m.Step(), why)
				return
			}
		}
	}
}

// Explain says what keeps the key's partition from merging with its left neighbour or, if it is the
// first partition, with its right one.
func (mergeCooled) Explain(c *model.Cluster, key keyspace.Address) string {
	p, partitions := c.Owner(key), c.Partitions()
	i := slices.Index(partitions, p)
	if i == 0 || partitions[i-1].IsSystem() {
		i++
	}
	if i >= len(partitions) || p.Step() != nil {
		return ""
	}
	left, right := partitions[i-1], partitions[i]
	var why string
	switch mergeObstacleOf(c, left, right) {
	case notNeighbours:
		return ""
	case splitByOperator:
		why = "an operator split them"
	case tenantEdge:
		why = "an isolated tenant's edge lies there"
	case tooLarge:
		why = reason.Sprintf("together they hold %s, over half the split size", sizeOf(left)+sizeOf(right))
	case tooWarm:
		why = reason.Sprintf("they have been cool for %s of the %s that it takes", c.Since(right.WarmAt()), c.Policy.CoolDown)
	case unmeasured:
		why = "the load of one of them is still being measured"
	case movedByOperator:
		why = "an operator has moved one of them lately"
	case unhealthy:
		why = "one of their replicas is down or behind"
	case noObstacle:
		if c.Policy.IsOn(placement.Merge) {
			return reason.Sprintf("Partitions %s and %s have cooled, and are next in line to merge.", left.ID, right.ID)
		}
		why = reason.Plain(c.Policy.Setting(placement.Merge))
	}
	return reason.Sprintf("Partitions %s and %s are not merged, because %s.", left.ID, right.ID, why)
}
