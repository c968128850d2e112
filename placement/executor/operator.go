package executor

import (
	"context"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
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
	// The planner starts no further step on these partitions, so one look at the steps in flight is enough.
	e.mu.Lock()
	running := slicex.Filter(e.jobs, func(j *job) bool {
		return slices.ContainsFunc(j.step.Changes(), func(id keyspace.PartitionID) bool { return slices.Contains(ids, id) })
	})
	e.mu.Unlock()
	for _, j := range running {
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
