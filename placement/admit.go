package placement

import (
	"fmt"

	"github.com/heatsink-kv/heatsink/placement/reason"
)

// stepsPerNode bounds the steps that involve one node, as leader or as target.
const stepsPerNode = 8

func (p *part) newStep(action Action) Step {
	return Step{Action: action, Partition: p.ID, Epoch: p.Epoch, Range: p.Range}
}

func (c *pass) isBackingOff(step Step) bool {
	f, failed := c.memory.failures[step.topic()]
	return failed && c.since(f.at) < f.wait
}

func (c *pass) isShunned(n *node) bool { return c.since(n.failedAt) < shunTime }

func (c *pass) canCopy(n *node) bool {
	return n.copies < max(c.policy.MaxCopies, 1) && n.steps < stepsPerNode
}

func (c *pass) isFull() bool { return c.policy.MaxSteps > 0 && c.steps >= c.policy.MaxSteps }

// obstacle says why a step cannot start now, or nothing if it can.
func (c *pass) obstacle(p *part, step Step) string {
	switch {
	case c.isBackingOff(step):
		return "the last attempt failed a moment ago"
	case c.isFull():
		return "as many steps are running as the cluster allows at once"
	case p.leader.steps >= stepsPerNode || step.To != 0 && c.node(step.To).steps >= stepsPerNode:
		return "its nodes are busy with other steps"
	case step.copies() && (!c.canCopy(p.leader) || !c.canCopy(c.node(step.To))):
		return "its nodes are busy copying other replicas"
	}
	return ""
}

// start plans a step for a free partition if the limits allow, and reports whether
// they did.
func (c *pass) start(p *part, step Step, format string, args ...any) bool {
	if why := c.obstacle(p, step); why != "" {
		p.note = fmt.Sprintf("Its next step, %s, has to wait: %s.", step.Action, why)
		return false
	}
	step.Reason = reason.Verbatim(fmt.Sprintf(format, args...))
	c.plan.Steps = append(c.plan.Steps, step)
	c.steps++
	c.occupy(p, &step)
	p.charge(-1)
	c.rearrange(p, &step)
	p.charge(1)
	return true
}

func (c *pass) occupy(p *part, step *Step) {
	p.step = step
	sender := c.node(p.Leader)
	sender.steps++
	if step.To != 0 {
		c.node(step.To).steps++
	}
	if step.copies() {
		to := c.node(step.To)
		sender.copies++
		to.copies++
		to.incomingBytes += p.SizeBytes
	}
	if step.Diagnosis != "" {
		c.stir(p)
		c.node(step.To).stirredAt = c.Now
	}
}

func (c *pass) stir(p *part) {
	for _, n := range p.voters {
		n.stirredAt = c.Now
	}
}

// propose records a step that Observe mode holds back.
func (c *pass) propose(step Step, why string) {
	if _, said := c.memory.proposedAt[step.topic()]; said {
		return
	}
	c.memory.proposedAt[step.topic()] = c.Now
	step.Reason = reason.Verbatim(fmt.Sprintf("%s Not done, because %s.", why, c.policy.setting(step.Action)))
	c.plan.Observed = append(c.plan.Observed, step)
}

// startRouting is start for the steps that change no partition.
func (c *pass) startRouting(step Step, why string) bool {
	if c.running[step.topic()] || c.isBackingOff(step) {
		return false
	}
	step.Reason = reason.Verbatim(why)
	c.plan.Steps = append(c.plan.Steps, step)
	return true
}

// startRemedy starts or proposes a step that changes no partition, as its mode says.
func (c *pass) startRemedy(step Step, why string) bool {
	switch c.policy.mode(step.Action) {
	case On:
		return c.startRouting(step, why)
	case Observe:
		c.propose(step, why)
	case Off:
	}
	return false
}

// holdStill keeps the later goals off a partition and its nodes, whose load is about
// to be spread.
func (c *pass) holdStill(p *part) {
	p.reserved = true
	for _, n := range p.voters {
		n.pressure, n.stirredAt = pressure{strikes: n.strikes}, c.Now
	}
}
