package resp

import (
	"bytes"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A run ends once it has this many calls or bytes.
const (
	maxRunCalls = 256
	maxRunBytes = 256 << 10
)

// A run of up to shortRun commands in which a call fails is only halved, since a view takes two operations itself.
const shortRun = 3

// planned is a command's plan, and the step that does the same against a view.
type planned struct {
	command.Plan
	step work.Step
}

// pipeline is the run of commands that have been read and not yet carried out. A run takes effect as one
// transaction, so no other client can see its commands out of order. It has plans or steps, but not both.
type pipeline struct {
	cluster *admitted
	out     *replyWriter
	memory  *holdings

	plans []planned
	steps []work.Step
	calls int
	// lone is room for the result of a run that has one call, as most do.
	lone [1]*pb.Result
}

// hasRoom reports whether the request that is being dispatched fits into the run.
func (p *pipeline) hasRoom(calls int) bool {
	return p.calls+calls <= maxRunCalls && p.memory.runBytes+p.memory.requestBytes <= maxRunBytes
}

// count accounts for the request that has just joined the run.
func (p *pipeline) count(calls int) {
	p.calls += calls
	p.memory.runBytes += p.memory.requestBytes
}

func (p *pipeline) addPlan(plan planned) {
	calls := max(len(plan.Calls), 1)
	if len(p.steps) > 0 || !p.hasRoom(calls) {
		p.settle()
	}
	p.plans = append(p.plans, plan)
	p.count(calls)
}

// addStep joins only steps with the same first key, so that each waits in its own key's line.
func (p *pipeline) addStep(step work.Step) {
	calls, key := max(len(step.Keys()), 1), work.FirstKey([]work.Step{step})
	if key == nil || !bytes.Equal(key, work.FirstKey(p.steps)) || !p.hasRoom(calls) {
		p.settle()
	}
	p.steps = append(p.steps, step)
	p.count(calls)
}

// settle carries out the run, and gives its replies.
func (p *pipeline) settle() {
	if len(p.plans) > 0 {
		p.runPlans(p.plans, false)
	} else if len(p.steps) > 0 {
		p.runSteps(p.steps)
	}
	clear(p.plans)
	p.plans, p.steps, p.lone[0] = p.plans[:0], nil, nil
	p.calls, p.memory.runBytes = 0, 0
}

// mayFitApart reports whether a refusal of several commands together says nothing of each.
func mayFitApart(refusal *pb.Result) bool {
	return operation.Final(refusal) || refusal.Code == pb.Code_CODE_THROTTLED || refusal.Code == pb.Code_CODE_DISK_FULL
}

// runPlans sends a run as one transaction, which applies nothing if a call fails. Against a view any number
// may fail, so it tries that next. The last resort is to halve the run, until the call at fault stands alone.
func (p *pipeline) runPlans(plans []planned, sentBefore bool) {
	if p.out.closing {
		return
	}
	calls := callsOf(plans, sentBefore)
	var results []*pb.Result
	var whole *pb.Result
	writes := slices.ContainsFunc(calls, operation.IsWrite)
	if len(calls) > 0 {
		results, whole = p.cluster.store().DoInto(p.lone[:], calls)
	}
	switch code := whole.GetCode(); {
	case code == pb.Code_CODE_OK, len(calls) == 1 && operation.Final(whole) && code != pb.Code_CODE_INVALID:
		for _, plan := range plans {
			p.out.reply(plan.Reply(results[:len(plan.Calls)]))
			results = results[len(plan.Calls):]
		}
	case len(plans) > 1 && len(calls) > 1 && mayFitApart(whole):
		if len(plans) > shortRun && operation.Final(whole) && code != pb.Code_CODE_INVALID && p.tryAsJob(plans) {
			return
		}
		p.runPlans(plans[:len(plans)/2], true)
		p.runPlans(plans[len(plans)/2:], true)
	default:
		refusal := errorOf(whole)
		if writes {
			refusal = p.out.writeError(whole)
		}
		for _, plan := range plans {
			if len(plan.Calls) == 0 {
				p.out.reply(plan.Reply(nil))
			} else {
				p.out.give(refusal)
			}
		}
	}
}

// tryAsJob reports whether it has answered a run. If not, it has applied none of it.
func (p *pipeline) tryAsJob(plans []planned) bool {
	steps := slicex.Map(plans, func(plan planned) work.Step { return plan.step })
	outcome := p.cluster.runJob((*work.Runner).Try, steps, nil)
	if outcome.Refusal.GetCode() == pb.Code_CODE_UNKNOWN {
		p.out.give(p.out.writeError(outcome.Refusal))
		return true
	}
	for _, reply := range outcome.Replies {
		p.out.relay(reply)
	}
	return outcome.Refusal == nil
}

// callsOf copies calls that were sent before, since the gateway has taken those over.
func callsOf(plans []planned, sentBefore bool) []*peerpb.Op {
	if len(plans) == 1 && !sentBefore {
		return plans[0].Calls
	}
	calls := make([]*peerpb.Op, 0, len(plans))
	for _, plan := range plans {
		calls = append(calls, plan.Calls...)
	}
	for i := 0; sentBefore && i < len(calls); i++ {
		calls[i] = calls[i].CloneVT()
	}
	return calls
}

func (p *pipeline) runSteps(steps []work.Step) {
	if p.out.closing {
		return
	}
	switch outcome := p.cluster.runJob((*work.Runner).Run, steps, nil); {
	case outcome.Refusal == nil:
		for _, reply := range outcome.Replies {
			p.out.relay(reply)
		}
	case len(steps) > 1 && mayFitApart(outcome.Refusal):
		p.runSteps(steps[:len(steps)/2])
		p.runSteps(steps[len(steps)/2:])
	default:
		refusal := p.out.writeError(outcome.Refusal)
		for range steps {
			p.out.give(refusal)
		}
	}
}
