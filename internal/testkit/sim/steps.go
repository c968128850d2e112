package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	copyStart          = 500 * time.Millisecond
	copyBytesPerSecond = 64 << 20
)

type job struct {
	step placement.Step
	ends time.Duration
}

func (c *Cluster) plan() error {
	c.snapshot = c.takeSnapshot()
	var plan placement.Plan
	c.costs.Planning += stopwatch(func() { plan = c.planner.Plan(c.snapshot, c.Policy) })
	c.costs.Passes++
	for _, step := range slices.Concat(plan.Observed, plan.Declined) {
		c.events = append(c.events, Event{c.elapsed, step, true})
	}
	for _, step := range plan.Steps {
		c.events = append(c.events, Event{At: c.elapsed, Step: step})
		if err := c.begin(step); err != nil {
			return fmt.Errorf("%s (%s): %w", step.Action, reason.Plain(step.Reason), err)
		}
	}
	return nil
}

// begin starts a step, or says why it is wrong.
func (c *Cluster) begin(step placement.Step) error {
	if err := c.check(step); err != nil {
		return err
	}
	ends := c.elapsed + tick
	if step.Copies() {
		p := c.owner(step.Range.Start)
		if _, there := p.On(step.To); !there {
			p.setReplicas(append(slices.Clone(p.Replicas), keyspace.Replica{Node: step.To, Learner: true}))
		}
		ends = c.elapsed + copyStart + time.Duration(float64(p.SizeBytes)/copyBytesPerSecond*float64(time.Second))
	}
	c.running = append(c.running, job{step, ends})
	return nil
}

// finishSteps ends the steps that are due. One that fails leaves its learner behind.
func (c *Cluster) finishSteps() {
	c.running = slices.DeleteFunc(c.running, func(j job) bool {
		doomed := j.step.To != 0 && c.Node(j.step.To).down
		if !doomed && j.ends > c.elapsed {
			return false
		}
		if doomed || c.random.Float64() < c.config.StepFailure || !c.apply(j.step) {
			c.planner.Failed(c.now(), j.step)
		}
		return true
	})
}

func (c *Cluster) apply(step placement.Step) bool {
	if step.OnlyRoutes() {
		c.remedies.apply(step)
		return true
	}
	p := c.owner(step.Range.Start)
	if p.Leader == 0 || step.Action == placement.RemoveReplica && p.Leader == step.From {
		return false
	}
	if step.Action == placement.MoveLeader || step.Action == placement.MoveReplica && (step.Lead || p.Leader == step.From) {
		p.Leader = step.To
	}
	if step.Copies() {
		p.setReplicas(append(without(p.Replicas, step.To), keyspace.Replica{Node: step.To}))
	}
	switch step.Action {
	case placement.MoveReplica, placement.RemoveReplica:
		p.setReplicas(without(p.Replicas, step.From))
	case placement.Split:
		for i, at := range slices.Backward(step.SplitAt) {
			if c.split(p, at); i < len(step.Leaders) {
				c.owner(at).Leader = step.Leaders[i]
			}
		}
	case placement.Merge:
		c.merge(p)
	case placement.Bucket:
		c.bucket(gapAhead(p, step), step.Lanes, "")
	default:
	}
	return true
}
