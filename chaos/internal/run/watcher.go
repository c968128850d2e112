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
	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const refreshTimeout = time.Second

// watcher follows the cluster through its Admin service, to aim faults and to count
// what the cluster does.
type watcher struct {
	console *console
	disks   *disks

	mu       sync.Mutex
	latest   view
	events   []history.Event
	sequence uint64         // of the last event
	actions  map[string]int // how many events there were of each kind
	counters map[nodeRun]*pb.NodeCounters
}

// nodeRun is one run of a node. Its counters begin at zero with each run.
type nodeRun struct {
	node            keyspace.NodeID
	startedUnixNano int64
}

func (w *watcher) watch(ctx context.Context) {
	for ; ctx.Err() == nil; syncx.Sleep(ctx, 500*time.Millisecond) {
		if _, err := w.refresh(ctx); err == nil {
			_ = w.readEvents(ctx) // the next look catches up
		}
	}
}

// refresh returns a fresh view, as the controller has it.
func (w *watcher) refresh(ctx context.Context) (view, error) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	var v view
	err := w.console.withAdmin(func(admin pb.AdminClient) (err error) {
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
	v.addresses = w.console.fleet.machines.Addresses()
	w.disks.see(v)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.latest = v
	for _, node := range v.status.GetNodes() {
		if node.GetCounters() != nil {
			w.counters[nodeRun{keyspace.NodeID(node.GetId()), node.GetStartTime().AsTime().UnixNano()}] = node.GetCounters()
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

// readEvents fetches the cluster's new events, and counts those that are more than a comment.
func (w *watcher) readEvents(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	w.mu.Lock()
	request := &pb.EventsRequest{After: w.sequence}
	w.mu.Unlock()
	events, err := ask(ctx, w.console, admincall.Collected(pb.AdminClient.Events), request)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range events {
		if e.GetSequence() <= w.sequence {
			continue // a concurrent call has fetched it too
		}
		w.sequence = e.GetSequence()
		w.events = append(w.events, history.Event{Time: e.GetTime().AsTime(), Action: e.GetAction(), Subject: e.GetSubject(), Reason: e.GetReason()})
		if !slices.Contains([]string{"outcome", "observe", "config"}, e.GetAction()) {
			w.actions[e.GetAction()]++
			if e.GetDiagnosis() != "" {
				w.actions[e.GetAction()+"/"+e.GetDiagnosis()]++
			}
		}
	}
	return err
}

func (w *watcher) bucketed(prefix string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.events, func(e history.Event) bool { return e.Action == "bucket" && strings.Contains(e.Subject, prefix) })
}

// results returns the cluster's events, and how often it did each thing, by those events and by
// the nodes' counters. What a node counted after the last look at it is missed.
func (w *watcher) results() ([]history.Event, map[string]int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := maps.Clone(w.actions)
	for _, counters := range w.counters {
		seen["snapshot"] += int(counters.GetSnapshots())
		seen["truncation"] += int(counters.GetTruncations())
		seen[history.SpreadReflex] += int(counters.GetSpreadReflexes())
		seen[history.FunnelReflex] += int(counters.GetFunnelReflexes())
		seen[history.TxnAcross] += int(counters.GetTransactionsAcross())
		seen[history.TxnRecovered] += int(counters.GetTransactionRecoveries())
		seen["follower-read"] += int(counters.GetFollowerReads())
	}
	maps.DeleteFunc(seen, func(_ string, count int) bool { return count == 0 })
	return slices.Clone(w.events), seen
}
