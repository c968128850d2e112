package model

import (
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// Plan collects the steps of one pass, and is the only way to change the pass's Cluster. It admits
// a step if the limits allow it, and then shows the step's result in the Cluster.
type Plan struct {
	c       *Cluster
	history *History
	result  placement.Plan
	running map[topic]bool
	// steps counts the running and planned steps that change a partition.
	steps    int
	searches int
}

// newPlan applies the running steps to the model.
func newPlan(c *Cluster, history *History) *Plan {
	pl := &Plan{c: c, history: history, running: map[topic]bool{}}
	if len(c.Running) == 0 {
		return pl
	}
	// Steps are matched by id, because a split or merge may have changed the ranges already.
	steps := map[keyspace.PartitionID]*placement.Step{}
	for i := range c.Running {
		step := &c.Running[i]
		pl.running[topicOf(step)] = true
		if !step.OnlyRoutes() {
			pl.steps++
			steps[step.Partition], steps[step.Right.ID] = step, step
		}
	}
	for _, p := range c.partitions {
		if step := steps[p.ID]; step != nil {
			pl.occupy(p, step)
			pl.rearrange(p, step)
		}
	}
	return pl
}

// Result returns what has been planned so far.
func (pl *Plan) Result() placement.Plan { return pl.result }

// Start plans a step for a free partition if the limits allow it, and reports whether they did.
func (pl *Plan) Start(p *Partition, step placement.Step, why reason.Reason) bool {
	if obstacle := pl.obstacle(p, step); obstacle != "" {
		p.note = reason.StepWaits{Action: string(step.Action), Because: obstacle}
		return false
	}
	step.Reason = why
	pl.result.Steps = append(pl.result.Steps, step)
	pl.steps++
	pl.occupy(p, &step)
	p.charge(-1)
	pl.rearrange(p, &step)
	p.charge(1)
	if step.Action == placement.Merge {
		pl.c.Owner(step.Right.Range.Start).step = &step
	}
	return true
}

// StartRouting plans a step that changes no partition, unless it is running or has just failed.
func (pl *Plan) StartRouting(step placement.Step, why reason.Reason) bool {
	if pl.running[topicOf(&step)] || pl.IsBackingOff(step) {
		return false
	}
	step.Reason = why
	pl.result.Steps = append(pl.result.Steps, step)
	return true
}

// StartRemedy is StartRouting if the step's remedy is on, and Propose if it is being observed.
func (pl *Plan) StartRemedy(step placement.Step, why reason.Reason) bool {
	if pl.c.Policy.Mode(step.Action) == placement.Observe {
		pl.Propose(step, why)
	}
	return pl.c.Policy.IsOn(step.Action) && pl.StartRouting(step, why)
}

// Propose records a step that Observe mode holds back, unless it was proposed lately.
func (pl *Plan) Propose(step placement.Step, why reason.Reason) {
	if _, proposed := pl.history.proposedAt[topicOf(&step)]; proposed {
		return
	}
	pl.history.proposedAt[topicOf(&step)] = pl.c.Now
	step.Reason = reason.NotDone{Planned: why, Because: pl.c.Policy.Setting(step.Action)}
	pl.result.Observed = append(pl.result.Observed, step)
}

// Decline records a remedy that a limit rules out.
func (pl *Plan) Decline(step placement.Step, why reason.Reason) {
	step.Reason = why
	pl.result.Declined = append(pl.result.Declined, step)
}

// Note records why something that a partition needs is not being done, for explanations.
func (pl *Plan) Note(p *Partition, why reason.Reason) { p.note = why }

// Reserve keeps the later goals of this pass off a partition.
func (pl *Plan) Reserve(p *Partition) { p.reserved = true }

// Freeze reserves a partition whose load a remedy is about to spread, and also keeps the later goals
// from relieving its nodes of that load.
func (pl *Plan) Freeze(p *Partition) {
	p.reserved = true
	for _, n := range p.voters {
		n.reset()
	}
	pl.MarkDisturbed(p)
}

// MarkDisturbed records that the load figures of a partition's nodes are about to change.
func (pl *Plan) MarkDisturbed(p *Partition) {
	for _, n := range p.voters {
		n.disturbedAt = pl.c.Now
	}
}

// MarkSpread shows a partition as it will be once all its voters answer its reads, and reserves it.
func (pl *Plan) MarkSpread(p *Partition) {
	p.charge(-1)
	p.spread, p.reserved = true, true
	p.charge(1)
}

// MarkMoved counts a move towards the point at which the partition rests.
func (pl *Plan) MarkMoved(p *Partition) { p.recentMoves++ }

// MarkPlacedForLoad records that a partition is being moved for its load.
func (pl *Plan) MarkPlacedForLoad(p *Partition) { p.placed = true }

// MarkSplitForLoad records that a partition is being split for its load, into pieces that should get
// the given shares of it. The pieces can then be moved without waiting until they have been measured.
func (pl *Plan) MarkSplitForLoad(p *Partition, keys []keyspace.Address, shares []float64) {
	pl.history.splitAt = pl.c.Now
	bounds := slices.Concat([]keyspace.Address{p.Range.Start}, keys, []keyspace.Address{p.Range.End})
	for i, share := range shares {
		// Heat is usually narrow, and the first and the last piece get the cold data around it.
		sizeBytes := int64(share * float64(p.Bytes()) / 4)
		if i == 0 || i == len(keys) {
			sizeBytes = p.Bytes() / 2
		}
		pl.history.pieces[keyspace.Range{Start: bounds[i], End: bounds[i+1]}] = piece{p.share.times(share), sizeBytes, pl.c.Now}
	}
}

// MarkScattered records that a partition holds busy lanes, and restarts the cool-down of both its
// boundaries so that it is not merged.
func (pl *Plan) MarkScattered(p *Partition) {
	p.warmAt, p.usedAt, p.placed, p.scattered = pl.c.Now, pl.c.Now, true, true
	if next := pl.c.Owner(p.Range.End); next != nil {
		next.warmAt = pl.c.Now
	}
}

// occupy counts a step against the limits of the nodes that carry it out.
func (pl *Plan) occupy(p *Partition, step *placement.Step) {
	p.step = step
	sender, target := pl.c.Node(p.Route.Leader), pl.c.Node(step.To)
	sender.steps++
	if step.To != 0 {
		target.steps++
	}
	if step.Copies() {
		sender.copies++
		target.copies++
		target.incomingBytes += p.Bytes()
	}
	if step.Diagnosis != "" {
		pl.MarkDisturbed(p)
		target.disturbedAt = pl.c.Now
	}
}

// rearrange puts a partition where a step will leave it, however far the step has got.
func (pl *Plan) rearrange(p *Partition, step *placement.Step) {
	target := pl.c.Node(step.To)
	if step.Copies() && !p.IsOn(target) {
		p.voters = append(p.voters, target)
	}
	if step.Action == placement.MoveLeader || step.Action == placement.MoveReplica && (step.Lead || p.Route.Leader == step.From) {
		p.leader = target
	}
	if step.Action == placement.MoveReplica || step.Action == placement.RemoveReplica {
		p.voters = slices.DeleteFunc(p.voters, func(n *Node) bool { return n.ID == step.From })
	}
}
