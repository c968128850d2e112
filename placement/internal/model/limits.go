package model

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	// stepsPerNode bounds the steps that involve one node, as leader or as target.
	stepsPerNode = 8
	// searchesPerPass bounds the work of one pass. A search looks at every node, or at all the
	// partitions of one node.
	searchesPerPass = 4096
	// A step that failed waits minRetryWait, and then twice as long each time, up to maxRetryWait.
	minRetryWait = time.Second
	maxRetryWait = 30 * time.Second
	// avoidTime is how long a node is the last choice after a step with it as the target failed.
	avoidTime = 10 * time.Second
	// proposalInterval is how often the same step is proposed in Observe mode.
	proposalInterval = time.Minute
)

// topic is what a step is about, without its details. Steps with one topic count as the same step.
type topic struct {
	action    placement.Action
	partition keyspace.PartitionID
	key       keyspace.Address
	keyRange  keyspace.Range
}

func topicOf(step *placement.Step) topic {
	switch {
	case step.Key != "":
		return topic{action: step.Action, key: step.Key}
	case step.OnlyRoutes():
		return topic{action: step.Action, keyRange: step.Range}
	}
	return topic{action: step.Action, partition: step.Partition}
}

type failure struct {
	at   time.Time
	wait time.Duration
}

// Failed records that a step was refused or timed out.
func (h *History) Failed(now time.Time, step placement.Step) {
	topic := topicOf(&step)
	h.failures[topic] = failure{now, min(max(2*h.failures[topic].wait, minRetryWait), maxRetryWait)}
	if node := h.nodes[step.To]; node != nil {
		node.failedAt = now
	}
}

// IsAvoided reports whether a step with the node as its target has just failed.
func (c *Cluster) IsAvoided(n *Node) bool { return c.Since(n.failedAt) < avoidTime }

// CanCopy reports whether a node may send or receive one more replica now.
func (c *Cluster) CanCopy(n *Node) bool {
	return n.copies < max(c.Policy.MaxCopies, 1) && n.steps < stepsPerNode
}

// IsBackingOff reports whether the same step has failed too recently to be tried again.
func (pl *Plan) IsBackingOff(step placement.Step) bool {
	f, failed := pl.history.failures[topicOf(&step)]
	return failed && pl.c.Since(f.at) < f.wait
}

// IsFull reports whether as many steps are running or planned as the whole cluster allows.
func (pl *Plan) IsFull() bool { return pl.c.Policy.MaxSteps > 0 && pl.steps >= pl.c.Policy.MaxSteps }

// CanSearch reports whether the pass has any of its searches left.
func (pl *Plan) CanSearch() bool { return pl.searches < searchesPerPass }

// CountSearch uses up one of the pass's searches.
func (pl *Plan) CountSearch() { pl.searches++ }

// CanStart reports whether the limits let a move start now.
func (pl *Plan) CanStart(m Move) bool { return pl.obstacle(m.Partition, m.Step()) == "" }

// CanStartBoth reports whether the limits let two moves of replicas start together.
func (pl *Plan) CanStartBoth(a, b Move) bool {
	c := pl.c
	if !pl.CanStart(a) || !pl.CanStart(b) || c.Policy.MaxSteps > 0 && pl.steps+2 > c.Policy.MaxSteps {
		return false
	}
	for _, n := range []*Node{a.Partition.leader, a.To} {
		if (n == b.Partition.leader || n == b.To) && (n.copies+2 > c.Policy.MaxCopies || n.steps+2 > stepsPerNode) {
			return false
		}
	}
	return true
}

// obstacle says why a step cannot start now, or is empty if it can.
func (pl *Plan) obstacle(p *Partition, step placement.Step) reason.Fixed {
	switch c := pl.c; {
	case pl.IsBackingOff(step):
		return reason.JustFailed
	case pl.IsFull():
		return reason.TooManySteps
	case p.leader.steps >= stepsPerNode || step.To != 0 && c.Node(step.To).steps >= stepsPerNode:
		return reason.NodesBusy
	case step.Copies() && (!c.CanCopy(p.leader) || !c.CanCopy(c.Node(step.To))):
		return reason.NodesCopying
	}
	return ""
}
