package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/data/salt"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/executor"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

const (
	stepTimeout = 20 * time.Second
	// Copies share snapshot-rate, so the timeout of one allows it to be this many times slower.
	copySlowdown = 10
)

// executorCluster implements executor.Cluster: it is how the executor sees the cluster and acts on it.
type executorCluster struct {
	metastore.Records
	*metastore.PartitionIDs
	term      *term
	view      *view
	store     *stateStore
	events    *eventLog
	snapshots *snapshots
	router    *route.Router
}

func (e *executorCluster) Route(address keyspace.Address) (keyspace.Route, bool) {
	return e.view.route(address)
}

func (e *executorCluster) ActiveVersion() version.Protocol {
	return metastore.ActiveVersion(e.view.currentState())
}

func (e *executorCluster) Now() time.Time { return e.term.now() }

func (e *executorCluster) Snapshot() (placement.Snapshot, placement.Policy) {
	return e.snapshots.loaded()
}

func (e *executorCluster) Change(ctx context.Context, at keyspace.Address, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	response := e.router.ChangeAt(ctx, at, request)
	e.view.mu.Lock()
	defer e.view.mu.Unlock()
	e.view.directory.learn(slicex.Map(response.GetRoutes(), keyspace.RouteFrom))
	return response
}

func (e *executorCluster) Timeout(step placement.Step) time.Duration {
	if !step.Copies() {
		return stepTimeout
	}
	e.view.mu.Lock()
	defer e.view.mu.Unlock()
	seconds := copySlowdown * e.view.directory.entry(step.Partition).report.GetSizeBytes() / e.view.settings.SnapshotBytesPerSecond
	return 3*stepTimeout + time.Duration(seconds)*time.Second
}

func (e *executorCluster) Reroute(ctx context.Context, step placement.Step) error {
	tenant, _, key := step.Key.Decode()
	switch {
	case step.Tenant != "":
		return e.placeTenant(step)
	case step.Action == placement.Salt:
		return salt.Salt(ctx, e.router, tenant, key, step.Lanes, false)
	case step.Action == placement.Unsalt:
		return salt.Unsalt(ctx, e.router, tenant, key)
	case step.Action == placement.FunnelWrites || step.Releases == placement.FunnelWrites:
		return e.store.update(func(state *peerpb.ClusterState) error { return funnelWrites(state, step) })
	}
	return e.store.update(func(state *peerpb.ClusterState) error { return spreadReads(state, step) })
}

// funnelWrites adds a step's key to the funnelled keys or, for a Release, removes it.
func funnelWrites(state *peerpb.ClusterState, step placement.Step) error {
	if state.FunnelledKeys = setKey(state.FunnelledKeys, step); len(state.FunnelledKeys) > placement.MaxFunnelledKeys {
		return fmt.Errorf("the writes of %d keys are funnelled already, which is the limit", placement.MaxFunnelledKeys)
	}
	return nil
}

// spreadReads adds a step's key or range to those whose reads are spread or, for a Release, removes it.
func spreadReads(state *peerpb.ClusterState, step placement.Step) error {
	if step.Key != "" {
		state.SpreadKeys = setKey(state.SpreadKeys, step)
	} else {
		state.SpreadRanges = slices.DeleteFunc(state.SpreadRanges, func(span *peerpb.Span) bool { return metastore.RangeOf(span) == step.Range })
		if step.Action != placement.Release {
			state.SpreadRanges = append(state.SpreadRanges, metastore.SpanOf(step.Range))
		}
	}
	if len(state.SpreadKeys)+len(state.SpreadRanges) > placement.MaxSpread {
		return fmt.Errorf("reads are already spread for %d keys and ranges, which is the limit", placement.MaxSpread)
	}
	return nil
}

func setKey(keys [][]byte, step placement.Step) [][]byte {
	keys = slices.DeleteFunc(keys, func(key []byte) bool { return keyspace.Address(key) == step.Key })
	if step.Action == placement.Release {
		return keys
	}
	return append(keys, []byte(step.Key))
}

// placeTenant carries out the planner's Isolate or Rejoin, unless an operator has decided first.
func (e *executorCluster) placeTenant(step placement.Step) error {
	return e.store.update(func(state *peerpb.ClusterState) error {
		snapshot := e.snapshots.unloaded()
		t, _ := snapshot.TenancyOf(step.Tenant)
		switch {
		case t.Named || t.Pin == placement.PinnedShared || t.Pin == placement.PinnedIsolated && step.Action == placement.Rejoin:
			return errors.New("an operator has decided otherwise")
		case step.Action == placement.Rejoin:
			dropTenancy(state, step.Tenant)
			return nil
		case len(step.Nodes) > 0:
			if err := snapshot.CheckDedicatedNodes(step.Tenant, step.Nodes); err != nil {
				return err
			}
		}
		return setTenancy(state, placement.Tenancy{Tenant: step.Tenant, Pin: t.Pin, Nodes: step.Nodes})
	})
}

func (e *executorCluster) Report(outcome executor.Outcome, step placement.Step, detail reason.Reason) {
	event := eventOf(step).By(actorOf(step, e.view.currentState()))
	event.Diagnosis, event.Partition = string(step.Diagnosis), uint64(step.Partition)
	switch outcome {
	case executor.Done:
	case executor.GivenUp:
		event.Action, event.Why = "give-up", reason.Format("Gave up the %s: %s. The plan was: %s", step.Action, detail, step.Reason)
	case executor.OnlyObserved:
		event.Action, event.Why = "observe", reason.Format("Would %s, but only observing: %s", step.Action, step.Reason)
	case executor.Declined:
		event.Action = "give-up"
	case executor.Settled:
		event.Action, event.Why = "outcome", detail
	}
	e.events.emit(event)
}

// actorOf returns who asked for a step. A step of the planner's that takes something off a node which
// is being drained or removed belongs to whoever asked for that.
func actorOf(step placement.Step, state *peerpb.ClusterState) string {
	if step.Actor != "" || step.Diagnosis != "" {
		return step.Actor
	}
	return metastore.Member(state, step.From).GetEmptiedBy()
}

// eventOf returns the event that says that a step was carried out.
func eventOf(step placement.Step) metastore.Event {
	if step.Key != "" {
		return aboutKey(step.Action, step.Key, "%s", step.Reason)
	}
	event := about(string(step.Action), step.Subject(), "%s", step.Reason)
	event.Tenant, event.Start, event.End = string(step.Tenant), []byte(step.Range.Start), []byte(max(step.Range.End, step.Right.Range.End))
	if step.Action == placement.Bucket {
		event.About = reason.Format("keys under %s", step.Within.Start)
		event.Tenant, event.Start, event.End = string(step.Within.Start.Tenant()), []byte(step.Within.Start), []byte(step.Within.End)
	}
	return event
}
