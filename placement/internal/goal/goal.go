// Package goal holds the planner's goals: one type for each thing that the planner wants of a
// cluster, with whatever that goal remembers between passes.
//
// A goal reads a model.Cluster and asks a model.Plan for steps. It does no I/O, and goes by the
// cluster's time. Whether a step may start is for the plan to decide, and the wording of its reason
// is in package reason.
//
// To add a goal, write a type that embeds idle and give it a line in All.
package goal

import (
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/internal/model"
)

// Goal is one thing that the planner wants of the cluster. A pass calls Watch on every goal, then
// Act on every goal, then Undo and then Tidy. A partition takes part in one step at a time, so
// whatever comes earlier keeps all that comes later off the partitions that it needs.
type Goal interface {
	// Watch brings the goal's memory up to date.
	Watch(*model.Cluster)
	// Act plans repairs and remedies.
	Act(*model.Cluster, *model.Plan)
	// Undo ends the remedies that are no longer needed.
	Undo(*model.Cluster, *model.Plan)
	// Tidy plans the moves that can wait for everything else.
	Tidy(*model.Cluster, *model.Plan)
	// Explain says what the goal is doing about a key as of the last pass, or why it does nothing.
	// It returns "" if the key is not the goal's concern. The key has an owner in the cluster.
	Explain(*model.Cluster, keyspace.Address) string
}

// All returns a new set of goals, the most urgent first.
func All() []Goal {
	writes := &watchWrites{keys: map[keyspace.Address]*writtenKey{}}
	salt := newSaltCounters(writes)
	bucket := newBucketSequences()
	return []Goal{
		// A split by size comes first because it takes milliseconds, and cannot be done during
		// the copy that a repair starts.
		splitBySize{},
		repair{},
		newFreeDisks(),
		newSpreadReads(),
		writes,
		funnelWrites{writes: writes},
		salt,
		newScatterLanes(bucket.busyLanes, salt.busyLanesIn),
		bucket,
		newIsolateTenants(),
		newBalanceLoad(),
		mergeCooled{},
		evenCounts{},
		new(evenBytes),
	}
}

// idle is embedded by every goal, so that a goal declares only the methods that it needs.
type idle struct{}

func (idle) Watch(*model.Cluster)                            {}
func (idle) Act(*model.Cluster, *model.Plan)                 {}
func (idle) Undo(*model.Cluster, *model.Plan)                {}
func (idle) Tidy(*model.Cluster, *model.Plan)                {}
func (idle) Explain(*model.Cluster, keyspace.Address) string { return "" }
