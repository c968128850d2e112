package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// check returns an error for a step that a real cluster would refuse, or that would leave a
// partition less safe.
func (c *Cluster) check(step placement.Step) error {
	switch text := reason.Text(step.Reason, func(keyspace.Address) string { return "a key" }); {
	case text == "":
		return errors.New("it gives no reason")
	case strings.Contains(text, `/"`):
		return errors.New("its reason shows a key that was to be hidden")
	case step.Tenant != "":
		return checkAboutTenant(&c.snapshot, step)
	case step.OnlyRoutes():
		return c.remedies.check(step)
	}
	return c.checkAboutPartition(step)
}

func (c *Cluster) checkAboutPartition(step placement.Step) error {
	p := c.owner(step.Range.Start)
	if p.ID != step.Partition || p.Epoch != step.Epoch {
		return errors.New("the partition or its epoch is wrong")
	}
	if c.isBusy(step.Partition) || step.Action == placement.Merge && c.isBusy(step.Right.ID) {
		return errors.New("another step is changing the partition")
	}
	if step.To != 0 && (c.Node(step.To).down || c.Node(step.To).Draining) {
		return errors.New("its target is down or draining")
	}
	voters := p.Voters()
	settled := len(voters) == len(p.Replicas)
	switch step.Action {
	case placement.AddReplica:
		return unless(!slices.Contains(voters, step.To), "the target has a vote already")
	case placement.MoveReplica:
		return unless(settled && slices.Contains(voters, step.From) && !slices.Contains(voters, step.To), "the replica is not there to move")
	case placement.MoveLeader:
		return unless(p.Leader == step.From && slices.Contains(voters, step.To), "the lead is not there to move")
	case placement.RemoveReplica:
		r, there := p.On(step.From)
		return unless(there && step.From != p.Leader && (r.Learner || len(voters) > c.Replicas || c.Node(step.From).down), "the replica is needed")
	case placement.Split:
		bounds := slices.Concat([]keyspace.Address{p.Range.Start}, step.SplitAt, []keyspace.Address{p.Range.End})
		rising := slices.IsSorted(bounds) && len(slices.Compact(bounds)) == len(step.SplitAt)+2
		if slices.ContainsFunc(step.Leaders, func(id keyspace.NodeID) bool { return !slices.Contains(voters, id) }) {
			return errors.New("a first leader has no vote")
		}
		return unless(settled && rising && len(step.SplitAt) > 0 && p != c.system, "it cannot be split there")
	case placement.Merge:
		right := c.owner(p.Range.End)
		if name, isolated := c.snapshot.IsolatedAt(p.Range.End); isolated {
			return fmt.Errorf("it crosses an edge of tenant %s", name)
		}
		same := slices.Equal(voters, right.Voters()) && len(right.Replicas) == len(voters)
		return unless(settled && same && right.ID == step.Right.ID && !right.OperatorSplit && p != c.system, "they cannot be merged")
	case placement.Bucket:
		return checkBucket(p, step)
	default:
		return errors.New("the action is unknown")
	}
}

func unless(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

func (c *Cluster) isBusy(id keyspace.PartitionID) bool {
	return slices.ContainsFunc(c.running, func(j job) bool { return slices.Contains(j.step.Changes(), id) })
}

func checkBucket(p *partition, step placement.Step) error {
	if step.Later.Lane() != 0 || !p.Range.Contains(step.Later) || !step.Within.Contains(step.Later) || step.Earlier == step.Later {
		return errors.New("the sequence is not there")
	}
	return unless(len(p.Spans.Within(gapAhead(p, step))) == 0, "the range is bucketed already")
}

func checkAboutTenant(snapshot *placement.Snapshot, step placement.Step) error {
	switch t, listed := snapshot.TenancyOf(step.Tenant); {
	case t.Named || t.Pin == placement.PinnedShared || t.Pin == placement.PinnedIsolated && step.Action == placement.Rejoin:
		return errors.New("it overrules an operator")
	case step.Action == placement.Rejoin:
		return unless(listed, "it changes nothing")
	case listed && slices.Equal(t.Nodes, step.Nodes):
		return errors.New("it changes nothing")
	case len(step.Nodes) > 0:
		return snapshot.CheckDedicatedNodes(step.Tenant, step.Nodes)
	}
	return nil
}
