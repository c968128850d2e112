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

func isAboutReads(s placement.Step) bool {
	return s.Action == placement.SpreadReads || s.Action == placement.Release
}

func copies(s placement.Step) bool {
	return s.Action == placement.AddReplica || s.Action == placement.MoveReplica
}

// begin starts a step, or says why it is wrong.
func (c *Cluster) begin(step placement.Step) error {
	if err := c.check(step); err != nil {
		return err
	}
	ends := c.elapsed + tick
	if copies(step) {
		p := c.owner(step.Range.Start)
		if _, there := p.On(step.To); !there {
			p.setReplicas(append(slices.Clone(p.Replicas), keyspace.Replica{Node: step.To, Learner: true}))
		}
		ends = c.elapsed + copyStart + time.Duration(float64(p.SizeBytes)/copyBytesPerSecond*float64(time.Second))
	}
	c.running = append(c.running, job{step, ends})
	return nil
}

func (p *partition) setReplicas(replicas []keyspace.Replica) {
	p.Replicas = replicas
	p.Epoch++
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
	if step.Tenant != "" {
		c.applyAboutTenant(step)
		return true
	}
	if isAboutWrites(step) {
		c.applyAboutWrites(step)
		return true
	}
	if isAboutReads(step) {
		if step.Key != "" {
			c.spreadKeys = with(c.spreadKeys, step.Key, step.Action == placement.SpreadReads)
		} else {
			c.spreadRanges = with(c.spreadRanges, step.Range, step.Action == placement.SpreadReads)
		}
		return true
	}
	p := c.owner(step.Range.Start)
	if p.Leader == 0 || step.Action == placement.RemoveReplica && p.Leader == step.From {
		return false
	}
	if step.Action == placement.MoveLeader || step.Action == placement.MoveReplica && (step.Lead || p.Leader == step.From) {
		p.Leader = step.To
	}
	if copies(step) {
		p.setReplicas(append(without(p.Replicas, step.To), keyspace.Replica{Node: step.To}))
	}
	switch step.Action {
	case placement.MoveReplica, placement.RemoveReplica:
		p.setReplicas(without(p.Replicas, step.From))
	case placement.Split:
		for _, at := range slices.Backward(step.SplitAt) {
			c.split(p, at)
		}
	case placement.Merge:
		c.merge(p)
	case placement.Bucket:
		c.bucket(gapAhead(p, step), step.Lanes, "")
	default:
	}
	return true
}

func with[T comparable](set []T, member T, in bool) []T {
	set = slices.DeleteFunc(set, func(t T) bool { return t == member })
	if in {
		set = append(set, member)
	}
	return set
}

func without(replicas []keyspace.Replica, node keyspace.NodeID) []keyspace.Replica {
	return slices.DeleteFunc(slices.Clone(replicas), func(r keyspace.Replica) bool { return r.Node == node })
}

func (c *Cluster) split(left *partition, at keyspace.Address) {
	key := keyAt(at)
	c.lastID++
	left.Epoch++
	right := *left
	right.ID, right.Range.Start, right.from, right.OperatorSplit, right.OperatorMoved = c.lastID, at, key, false, time.Time{}
	right.SizeBytes = int64(float64(left.SizeBytes) * float64(left.to-key) / float64(max(left.to-left.from, 1)))
	c.partitions = slices.Insert(c.partitions, c.index(at)+1, &right)
	left.Range.End, left.to, left.SizeBytes = at, key, left.SizeBytes-right.SizeBytes
	left.Spans, right.Spans = left.Spans.Within(left.Range), right.Spans.Within(right.Range)
}

func (c *Cluster) merge(left *partition) {
	i := c.index(left.Range.End)
	right := c.partitions[i]
	left.Range.End, left.to, left.Epoch = right.Range.End, right.to, max(left.Epoch, right.Epoch)+1
	left.SizeBytes, left.Spans = left.SizeBytes+right.SizeBytes, left.Spans.With(right.Spans...)
	c.partitions = slices.Delete(c.partitions, i, i+1)
}
