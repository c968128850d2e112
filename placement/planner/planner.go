// Package planner decides where partitions live and which remedies are in force.
//
// Each pass builds a model of the cluster from a snapshot, and lets an ordered list of goals add
// steps to a plan. The planner does no I/O, reads no clock and draws no random numbers, so the
// simulator runs the very code that a cluster does. Package executor carries the steps out.
package planner

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/internal/goal"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// Planner turns snapshots into steps. Its answers depend on nothing but the sequence of calls
// made to it. It is not safe for concurrent use.
//
// What it remembers between passes is never stored, because it is safe to lose: a new planner
// repairs at once, acts on load once it has watched it for two or three seconds, and undoes
// nothing until it has watched for a whole cool-down.
type Planner struct {
	goals   []goal.Goal
	history *model.History
	// last is the model of the last pass, or nil before the first.
	last *model.Cluster
}

// New returns a planner that has seen nothing yet.
func New() *Planner { return &Planner{goals: goal.All(), history: model.NewHistory()} }

// Plan makes one pass. Call it a few times a second, and list each of its steps as running until
// the step has ended. The snapshot must not be changed afterwards.
func (pl *Planner) Plan(snapshot placement.Snapshot, policy placement.Policy) placement.Plan {
	// If the clock was set back, every wait would last too long, so the planner starts afresh.
	if pl.last != nil && pl.last.Now.Sub(snapshot.Now) > placement.SettleTime {
		*pl = *New()
	}
	c, plan := pl.history.Begin(snapshot, policy)
	for _, g := range pl.goals {
		g.Watch(c)
	}
	for _, g := range pl.goals {
		g.Act(c, plan)
	}
	for _, g := range pl.goals {
		g.Undo(c, plan)
	}
	for _, g := range pl.goals {
		g.Tidy(c, plan)
	}
	pl.last = c
	return plan.Result()
}

// Failed tells the planner that a step was refused or timed out. The same step is not planned again
// for a time that doubles with each failure, and other targets are preferred.
func (pl *Planner) Failed(now time.Time, step placement.Step) { pl.history.Failed(now, step) }

// Remedies returns those that were in force at the last pass, with when each ends.
func (pl *Planner) Remedies() []placement.Remedy {
	if pl.last == nil {
		return nil
	}
	return goal.InForce(pl.goals, pl.last)
}

// Explain says, as of the last pass, what load a key and its partition take, and what is being
// done about it or why nothing is.
func (pl *Planner) Explain(key keyspace.Address) string {
	if pl.last == nil {
		return "The controller has only just started, and has not looked at the load yet."
	}
	if pl.last.Owner(key) == nil {
		return "The controller has not heard from this key's partition yet."
	}
	sentences := slicex.Map(pl.goals, func(g goal.Goal) string { return g.Explain(pl.last, key) })
	return reason.Join(sentences...)
}
