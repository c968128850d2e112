package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	never time.Duration = math.MaxInt64
	// Asking costs the capped controller CPU, so a watcher stops once it has its answer,
	// or after longestWatch.
	quickPoll    = 100 * time.Millisecond
	longestWatch = 10 * time.Second
	// Hints are counted in this process, so looking for one is cheap.
	hintPoll = 10 * time.Millisecond
)

var (
	// remedyActions are those of the steps that are in force when their event is recorded.
	// Spreading and funnelling are in force when clients are told, with or without an event.
	remedyActions = []string{"split", "move-leader", "move-replica", "salt", "bucket", "isolate", "throttle"}
	// stepActions are those of all events that change where load goes.
	stepActions = append([]string{"spread-reads", "funnel-writes", "release", "unsalt", "rejoin", "merge", "add-replica", "remove-replica"}, remedyActions...)
)

// response is how the cluster met an incident. Its times count from the onset.
type response struct {
	watched         bool
	named, remedied time.Duration
	steps           int
}

func (r response) String() string {
	return fmt.Sprintf("named after %.2f s, remedy after %.2f s, %d steps", seconds(r.named), seconds(r.remedied), r.steps)
}

func seconds(d time.Duration) float64 {
	if d == never {
		return math.Inf(1)
	}
	return d.Seconds()
}

// watcher times a cluster's response, as an operator with kvctl and as the clients see it.
type watcher struct {
	onset         time.Time
	cancel        context.CancelFunc
	polls         sync.WaitGroup
	named, hinted time.Duration // owned by the polls until they end
}

// watch is called at the onset.
func watch(ctx context.Context, admin pb.AdminClient, load *workload.Workload, clients workload.Clients) *watcher {
	w := &watcher{onset: time.Now(), named: never, hinted: never}
	ctx, w.cancel = context.WithTimeout(ctx, longestWatch)
	poll := func(interval time.Duration, at *time.Duration, happened func() bool) {
		w.polls.Go(func() {
			for *at == never && sleep(ctx, interval) == nil {
				if happened() {
					*at = time.Since(w.onset)
				}
			}
		})
	}
	hints := clients.Replies().RemedyHints
	poll(hintPoll, &w.hinted, func() bool { return clients.Replies().RemedyHints > hints })
	poll(quickPoll, &w.named, func() bool {
		hot, _ := admin.Hot(ctx, &pb.HotRequest{}) // an operator who gets no answer has not been told
		return namesIncident(hot, load)
	})
	return w
}

// stop completes the response from the trial's events.
func (w *watcher) stop(events []*pb.Event) response {
	w.cancel()
	w.polls.Wait()
	r := response{watched: true, named: w.named, remedied: w.hinted}
	for _, e := range events {
		if at := e.Time.AsTime().Sub(w.onset); at >= 0 && slices.Contains(stepActions, e.Action) {
			r.steps++
			if e.Diagnosis != "" && slices.Contains(remedyActions, e.Action) {
				r.remedied = min(r.remedied, at)
			}
		}
	}
	return r
}

// namesIncident reports whether kvctl hot has a diagnosis for what the workload has made hot.
func namesIncident(hot *pb.HotResponse, w *workload.Workload) bool {
	switch {
	case w.HotTenant() != "":
		return slices.ContainsFunc(hot.GetTenants(), func(t *pb.HotTenant) bool { return t.Tenant == w.HotTenant() && t.Heat.GetDiagnosis() != "" })
	case w.Sequential():
		return namesSequence(hot, w.HotKeys()[0])
	}
	return names(hot, w.HotKeys())
}

func namesSequence(hot *pb.HotResponse, head string) bool {
	return slices.ContainsFunc(hot.GetSequences(), func(s *pb.HotSequence) bool {
		prefix := string(s.Prefix)
		return s.Heat.GetDiagnosis() != "" && (strings.HasPrefix(prefix, head+"/") || strings.HasPrefix(head+"/", prefix))
	})
}

// names looks for one key or, if there are many, for a partition that holds some. Even load can
// earn a partition a diagnosis too, so the partition must also have well over one node's share.
func names(hot *pb.HotResponse, keys []string) bool {
	first, last := keys[0], keys[len(keys)-1]
	if first == last {
		return slices.ContainsFunc(hot.GetKeys(), func(k *pb.HotKey) bool { return string(k.Key) == first && k.Heat.GetDiagnosis() != "" })
	}
	return slices.ContainsFunc(hot.GetPartitions(), func(p *pb.HotPartition) bool {
		start, end := string(p.Start.GetKey()), string(p.End.GetKey())
		return p.Heat.GetDiagnosis() != "" && p.Heat.GetShare() >= 1.5/cappedNodes && start <= last && (end == "" || first < end)
	})
}

// eventLog gives the events that a cluster has recorded since the log was opened.
type eventLog struct {
	admin pb.AdminClient
	after uint64
}

func openEventLog(ctx context.Context, admin pb.AdminClient) (eventLog, error) {
	log := eventLog{admin: admin}
	last, err := streams.Collect(admin.Events(ctx, &pb.EventsRequest{Limit: 1}))
	if len(last) > 0 {
		log.after = last[0].Sequence
	}
	return log, err
}

func (l eventLog) read(ctx context.Context) ([]*pb.Event, error) {
	return streams.Collect(l.admin.Events(ctx, &pb.EventsRequest{After: l.after}))
}
