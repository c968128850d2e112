package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	never time.Duration = -1
	// Asking costs the capped controller CPU, so it is done often only until the
	// incident has been named and remedied.
	quickPoll = 100 * time.Millisecond
	slowPoll  = 500 * time.Millisecond
)

// The actions of events that change where load goes.
var stepActions = []string{"split", "merge", "move-leader", "move-replica", "add-replica", "remove-replica", "spread-reads", "funnel-writes", "release", "salt", "unsalt", "bucket", "isolate", "rejoin", "throttle"}

// response is how the cluster met an incident. Times count from its onset until
// an observer could see the thing, so they err on the late side.
type response struct {
	watched                  bool
	named, remedied, settled time.Duration
	steps                    int
}

func (r response) String() string {
	seconds := func(d time.Duration) string {
		if d == never {
			return "never"
		}
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return fmt.Sprintf("named %s, remedy %s, settled %s after %d steps", seconds(r.named), seconds(r.remedied), seconds(r.settled), r.steps)
}

// watcher follows a cluster as an operator would, with kvctl's calls.
type watcher struct {
	admin   pb.AdminClient
	hotKeys []string
	// hotTenant, if set, is what must be named instead.
	hotTenant string
	// sequential says that the heat is on new keys after the hot key.
	sequential bool
	verbose    bool
	after      uint64 // the last event seen
}

// patience bounds the wait for an incident to settle.
type patience struct{ still, untilFirstStep, longest time.Duration }

// settle is called at the onset. It returns once the cluster has acted and then
// been still, or when patience has run out.
func (w *watcher) settle(ctx context.Context, p patience) (response, error) {
	r := response{watched: true, named: never, remedied: never, settled: never}
	onset := time.Now()
	var lastActive time.Duration
	for time.Since(onset) < p.longest && (r.steps > 0 || time.Since(onset) < p.untilFirstStep) {
		interval := slowPoll
		if r.named == never || r.remedied == never {
			interval = quickPoll
		}
		if !syncx.Sleep(ctx, interval) {
			return r, ctx.Err()
		}
		if r.named == never {
			named, err := w.named(ctx)
			if err != nil {
				return r, err
			}
			if named {
				r.named = time.Since(onset)
			}
		}
		steps, err := w.newSteps(ctx)
		if err != nil {
			return r, err
		}
		if r.steps += len(steps); len(steps) > 0 {
			lastActive = time.Since(onset)
		}
		if r.remedied == never && slices.ContainsFunc(steps, isRemedy) {
			r.remedied = lastActive
		}
		if r.remedied != never && time.Since(onset)-lastActive >= p.still {
			if working, err := w.working(ctx); err != nil || !working {
				r.settled = lastActive
				return r, err
			}
		}
	}
	return r, nil
}

func isRemedy(step *pb.Event) bool {
	return step.Diagnosis != "" && !slices.Contains([]string{"release", "unsalt", "rejoin", "merge"}, step.Action)
}

// named reports whether kvctl hot has a diagnosis for the hot key or, if the
// incident is about many keys, for a partition that holds some. Even load can earn
// a partition a diagnosis too, so it must also have twice its even share.
func (w *watcher) named(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	hot, err := w.admin.Hot(ctx, &pb.HotRequest{})
	if w.hotTenant != "" {
		diagnosed := func(t *pb.HotTenant) bool { return t.Tenant == w.hotTenant && t.Heat.GetDiagnosis() != "" }
		return slices.ContainsFunc(hot.GetTenants(), diagnosed), unlessPassing(err)
	}
	if w.sequential {
		return namesSequence(hot, w.hotKeys[0]), unlessPassing(err)
	}
	return names(hot, w.hotKeys), unlessPassing(err)
}

func namesSequence(hot *pb.HotResponse, head string) bool {
	return slices.ContainsFunc(hot.GetSequences(), func(s *pb.HotSequence) bool {
		prefix := string(s.Prefix)
		return s.Heat.GetDiagnosis() != "" && (strings.HasPrefix(prefix, head+"/") || strings.HasPrefix(head+"/", prefix))
	})
}

// salted reports whether any counter has stripes.
func (w *watcher) salted(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	list, err := w.admin.ListPartitions(ctx, &pb.ListPartitionsRequest{})
	return slices.ContainsFunc(list.GetPartitions(), func(p *pb.PartitionStatus) bool { return len(p.Salts) > 0 }), err
}

func names(hot *pb.HotResponse, keys []string) bool {
	first, last := keys[0], keys[len(keys)-1]
	if first == last {
		return slices.ContainsFunc(hot.GetKeys(), func(k *pb.HotKey) bool { return string(k.Key) == first && k.Heat.GetDiagnosis() != "" })
	}
	return slices.ContainsFunc(hot.GetPartitions(), func(p *pb.HotPartition) bool {
		start, end := string(p.Start.GetKey()), string(p.End.GetKey())
		return p.Heat.GetDiagnosis() != "" && p.Heat.GetShare() >= 2.0/startingPartitions && start <= last && (end == "" || first < end)
	})
}

func (w *watcher) working(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	reply, err := w.admin.Status(ctx, &pb.StatusRequest{})
	return err != nil || len(reply.GetSteps()) > 0, unlessPassing(err)
}

func (w *watcher) skipPast(ctx context.Context) error {
	_, err := w.events(ctx, &pb.EventsRequest{Limit: 1})
	return err
}

// newSteps returns the steps that were taken since the last call.
func (w *watcher) newSteps(ctx context.Context) ([]*pb.Event, error) {
	events, err := w.events(ctx, &pb.EventsRequest{After: w.after})
	if w.verbose {
		for _, e := range events {
			progressf("    %s %s %s: %s", e.Time.AsTime().Local().Format("15:04:05.0"), e.Action, e.Subject, e.Reason)
		}
	}
	return slices.DeleteFunc(events, func(e *pb.Event) bool { return !slices.Contains(stepActions, e.Action) }), unlessPassing(err)
}

// unlessPassing lets a poll miss while the controller changes hands.
func unlessPassing(err error) error {
	if status.Code(err) == codes.Unavailable {
		return nil
	}
	return err
}

func (w *watcher) events(ctx context.Context, request *pb.EventsRequest) ([]*pb.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	events, err := streams.Collect(w.admin.Events(ctx, request))
	if len(events) > 0 {
		w.after = events[len(events)-1].Sequence
	}
	return events, err
}
