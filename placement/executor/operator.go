package executor

import (
	"context"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
)

// Reserve keeps the planner's steps off some partitions, so that an operator's steps can change
// them. It waits for any earlier reservation, and for the steps that are changing them.
func (e *Executor) Reserve(ctx context.Context, progress func(string), ids ...keyspace.PartitionID) (release func(), err error) {
	for !e.tryReserve(ids) {
		if syncx.Sleep(ctx, minPlanGap); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	release = func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		for _, id := range ids {
			delete(e.reserved, id)
		}
	}
	for j := e.jobOn(ids); j != nil; j = e.jobOn(ids) {
		progress(fmt.Sprintf("%s: waiting for a %s that is under way", j.step.Subject(), j.step.Action))
		select {
		case <-j.done:
		case <-ctx.Done():
			release()
			return nil, ctx.Err()
		}
	}
	return release, nil
}

func (e *Executor) tryReserve(ids []keyspace.PartitionID) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if slices.ContainsFunc(ids, func(id keyspace.PartitionID) bool { return e.reserved[id] }) {
		return false
	}
	for _, id := range ids {
		e.reserved[id] = true
	}
	return true
}

func (e *Executor) jobOn(ids []keyspace.PartitionID) *job {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, j := range e.jobs {
		if slices.ContainsFunc(j.step.Changes(), func(id keyspace.PartitionID) bool { return slices.Contains(ids, id) }) {
			return j
		}
	}
	return nil
}

// Execute carries out a step on partitions that the caller has reserved, in the same way as one of
// the planner's steps. It returns once the step has ended.
func (e *Executor) Execute(step placement.Step, progress func(string)) error {
	e.mu.Lock()
	if e.stopped {
		e.mu.Unlock()
		return e.ctx.Err()
	}
	j := e.start(step, progress)
	e.mu.Unlock()
	<-j.done
	return j.err
}
