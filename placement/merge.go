package placement

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// negligible is the part of the mean load below which a partition hardly counts.
const negligible = 0.02

// cooling tracks whether the heat that a partition was made or placed for has gone.
// Going by the last moment of warmth is going by the peak: one busy second starts
// the cool-down again.
type cooling struct {
	// highest is the highest load since the partition was last split.
	highest float64
	// usedAt is when it last carried a load that mattered and was near its highest.
	usedAt time.Time
	// warmAt is when it and its left neighbour were last too warm to be one.
	warmAt time.Time
	// placed says that it is where it is because of its load.
	placed bool
}

func (c *pass) watchCooling() {
	floor := float64(c.policy.HotFloor)
	cooled := max(float64(c.Load.Hot), floor) / 2
	loaded := float64(c.Load.Total.Heat()) > floor/2
	var left *part
	for _, p := range c.parts {
		if p.settled {
			p.highest = max(p.highest, p.load.sum())
		}
		// A small piece that was cut to even the load is doing its job for as long
		// as that load holds, though it is not hot.
		if p.blind || p.heat >= cooled || loaded && p.load.sum() > max(negligible*p.pool.mean[answered], p.highest/2) && p.placed {
			p.usedAt = c.Now
		}
		p.placed = p.placed && c.since(p.usedAt) < c.policy.CoolDown
		if left != nil && (left.heat+p.heat >= cooled || left.usedAt.Equal(c.Now) || p.usedAt.Equal(c.Now)) {
			p.warmAt = c.Now
		}
		left = p
	}
}

// mergeCooled merges neighbours that are small and have been cool for a cool-down.
func (c *pass) mergeCooled() {
	if c.policy.mode(Merge) == Off {
		return
	}
	for i := 1; i < len(c.parts); i++ {
		left, right := c.parts[i-1], c.parts[i]
		if c.keptApart(left, right) != together {
			continue
		}
		if c.policy.mode(Merge) == Observe {
			if _, said := c.memory.proposedAt[left.newStep(Merge).topic()]; !said && len(c.plan.Observed) < stepsPerNode {
				c.propose(mergeStep(left, right), c.describeCooled(left, right)+" Merging them.")
			}
		} else {
			if left.isFree() && right.isFree() && !c.isFull() {
				c.merge(left, right)
			}
			left.reserved, right.reserved = true, true
			if left.step != nil || right.step != nil {
				c.stir(left)
				c.stir(right)
			}
		}
		i++
	}
}

// apart is why two neighbours are not merged.
type apart int

const (
	together apart = iota
	notNeighbours
	splitByOperator
	tenantsEdge
	tooLarge
	tooWarm
	movedByOperator
	unsound
)

func (c *pass) keptApart(left, right *part) apart {
	switch {
	case left.isSystem() || left.Range.End != right.Range.Start:
		return notNeighbours
	case right.OperatorSplit:
		return splitByOperator
	case c.isTenantsEdge(left, right):
		return tenantsEdge
	case left.SizeBytes+right.SizeBytes > c.policy.SplitBytes/2: // or it would soon split again
		return tooLarge
	case c.since(right.warmAt) < c.policy.CoolDown || !left.settled || !right.settled:
		return tooWarm
	case c.isPinned(left) || c.isPinned(right):
		return movedByOperator
	case left.step == nil && !left.isSound() || right.step == nil && !right.isSound():
		return unsound
	}
	return together
}

func (c *pass) isTenantsEdge(left, right *part) bool {
	if left.tenant != right.tenant {
		return true
	}
	// While only one edge has been cut, no partition is the tenant's yet.
	return slices.ContainsFunc(c.tenants, func(t *tenant) bool {
		return !t.cut && keyspace.TenantRange(t.Tenant).Overlaps(keyspace.Range{Start: left.Range.Start, End: right.Range.End})
	})
}

func mergeStep(left, right *part) Step {
	step := left.newStep(Merge)
	step.Right = right.Descriptor
	return step
}

// merge plans the merge or, first, a move that brings the two onto the same nodes.
func (c *pass) merge(left, right *part) {
	guest, host := right, left
	if left.SizeBytes < right.SizeBytes {
		guest, host = left, right
	}
	if len(guest.voters) != len(host.voters) {
		return
	}
	if !slices.ContainsFunc(guest.voters, func(n *node) bool { return !host.isOn(n) }) {
		if c.start(left, mergeStep(left, right), "%s Merging them.", c.describeCooled(left, right)) {
			right.step = left.step
		}
		return
	}
	for _, from := range guest.voters {
		for _, to := range host.voters {
			if !host.isOn(from) && c.mayMove(guest, from, to) && c.obstacle(guest, guest.moveReplica(from, to)) == "" {
				c.start(guest, guest.moveReplica(from, to), "%s To merge they must be on the same nodes, so partition %d's replica moves from node %d to node %d.",
					c.describeCooled(left, right), guest.ID, from.ID, to.ID)
				return
			}
		}
	}
}

func (c *pass) describeCooled(left, right *part) string {
	return fmt.Sprintf("Partitions %d and %d have been cool for %s: together they take %s operations a second and hold %s.",
		left.ID, right.ID, span(c.since(right.warmAt)), number(left.heat+right.heat), size(left.SizeBytes+right.SizeBytes))
}
