package placement

import (
	"context"
	"fmt"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// Reserve takes partitions out of the planner's hands, for an operator's steps. It
// waits for the steps that are changing them, and for any earlier reservation.
func (l *Loop) Reserve(ctx context.Context, progress func(string), ids ...keyspace.PartitionID) (release func(), err error) {
	for !l.tryReserve(ids) {
		if syncx.Sleep(ctx, minPlanGap); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	release = func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, id := range ids {
			delete(l.reserved, id)
		}
	}
	for j := l.jobOn(ids); j != nil; j = l.jobOn(ids) {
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

func (l *Loop) tryReserve(ids []keyspace.PartitionID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(ids, func(id keyspace.PartitionID) bool { return l.reserved[id] }) {
		return false
	}
	for _, id := range ids {
		l.reserved[id] = true
	}
	return true
}

func (l *Loop) jobOn(ids []keyspace.PartitionID) *job {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, j := range l.jobs {
		if slices.ContainsFunc(j.step.changes(), func(id keyspace.PartitionID) bool { return slices.Contains(ids, id) }) {
			return j
		}
	}
	return nil
}

// Execute carries out a step on partitions that the caller has reserved, just as
// one of the planner's, and returns once it has ended.
func (l *Loop) Execute(step Step, progress func(string)) error {
	l.mu.Lock()
	if l.stopped {
		l.mu.Unlock()
		return l.ctx.Err()
	}
	j := l.start(step, progress)
	l.mu.Unlock()
	<-j.done
	return j.err
}
