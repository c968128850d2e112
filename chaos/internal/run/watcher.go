package run

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const lookLimit = time.Second

// watcher follows the cluster through its Admin service, to aim faults and to count
// what the cluster does.
type watcher struct {
	fleet   *fleet
	console *console
	disks   *disks

	mu       sync.Mutex
	latest   view
	events   []*pb.Event
	counters map[life]*pb.NodeCounters
}

// life is a node from one start to the next, over which its counters rise.
type life struct {
	node            keyspace.NodeID
	startedUnixNano int64
}

func newWatcher(fleet *fleet, console *console, disks *disks) *watcher {
	return &watcher{fleet: fleet, console: console, disks: disks, counters: map[life]*pb.NodeCounters{}}
}

func (w *watcher) watch(ctx context.Context) {
	for ; ctx.Err() == nil; syncx.Sleep(ctx, 500*time.Millisecond) {
		if _, err := w.look(ctx); err == nil {
			_ = w.readEvents(ctx) // the next look catches up
		}
	}
}

// look returns a fresh view, as the controller has it.
func (w *watcher) look(ctx context.Context) (view, error) {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	var v view
	err := w.console.ask(func(admin pb.AdminClient) (err error) {
		if v.status, err = admin.Status(ctx, &pb.StatusRequest{}); err != nil {
			return err
		}
		if v.status.GetController() == 0 {
			return errors.New("there is no controller")
		}
		list, err := admin.ListPartitions(ctx, &pb.ListPartitionsRequest{})
		if v.partitions = list.GetPartitions(); err == nil && len(v.partitions) == 0 {
			return errors.New("no partition is listed")
		}
		return err
	})
	if err != nil {
		return view{}, err
	}
	v.addresses = w.fleet.machines.Addresses()
	w.disks.see(v)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.latest = v
	for _, node := range v.status.GetNodes() {
		if node.GetCounters() != nil {
			w.counters[life{keyspace.NodeID(node.GetId()), node.GetStartTime().AsTime().UnixNano()}] = node.GetCounters()
		}
	}
	return v, nil
}

// view returns the last view, which may be out of date while faults are in force.
func (w *watcher) view() view {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest
}

func (w *watcher) readEvents(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	return w.console.ask(func(admin pb.AdminClient) error {
		w.mu.Lock()
		after := w.lastSequence()
		w.mu.Unlock()
		events, err := streams.Collect(admin.Events(ctx, &pb.EventsRequest{After: after}))
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, event := range events {
			if event.GetSequence() > w.lastSequence() {
				w.events = append(w.events, event)
			}
		}
		return err
	})
}

// lastSequence is called with mu held.
func (w *watcher) lastSequence() uint64 {
	if len(w.events) == 0 {
		return 0
	}
	return w.events[len(w.events)-1].GetSequence()
}

func (w *watcher) bucketed(prefix string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.events, func(e *pb.Event) bool { return e.GetAction() == "bucket" && strings.Contains(e.GetSubject(), prefix) })
}

// actions counts the cluster's events, apart from those that only comment, and adds
// the nodes' counters. What a node counted after it was last looked at is missed.
func (w *watcher) actions() map[string]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := map[string]int{}
	for _, event := range w.events {
		if slices.Contains([]string{"outcome", "observe", "config"}, event.GetAction()) {
			continue
		}
		seen[event.GetAction()]++
		if event.GetDiagnosis() != "" {
			seen[event.GetAction()+"/"+event.GetDiagnosis()]++
		}
	}
	for _, counters := range w.counters {
		seen["snapshot"] += int(counters.GetSnapshots())
		seen["truncation"] += int(counters.GetTruncations())
		seen["follower-read"] += int(counters.GetFollowerReads())
	}
	maps.DeleteFunc(seen, func(_ string, count int) bool { return count == 0 })
	return seen
}

func (w *watcher) timeline() []history.Event {
	w.mu.Lock()
	defer w.mu.Unlock()
	var events []history.Event
	for _, e := range w.events {
		events = append(events, history.Event{Time: e.GetTime().AsTime(), Action: e.GetAction(), Subject: e.GetSubject(), Reason: e.GetReason()})
	}
	return events
}
