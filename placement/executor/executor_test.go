package executor

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

// scripted is two partitions whose leader answers as it is told to. It serves one
// step at a time.
type scripted struct {
	Cluster
	directory keyspace.Directory
	answer    func(*peerpb.ChangeRequest) peerpb.ChangeResponse_Outcome
	calls     []string
	active    version.Protocol
}

func newScripted(answer func(*peerpb.ChangeRequest) peerpb.ChangeResponse_Outcome) *scripted {
	replicas := []keyspace.Replica{{Node: 1}, {Node: 2}, {Node: 3}}
	return &scripted{answer: answer, directory: keyspace.Directory{
		{Leader: 1, Descriptor: keyspace.Descriptor{ID: 2, Epoch: 5, Range: keyspace.Range{Start: "a", End: "m"}, Replicas: replicas}},
		{Leader: 1, Descriptor: keyspace.Descriptor{ID: 3, Epoch: 5, Range: keyspace.Range{Start: "m", End: "z"}, Replicas: replicas}},
	}}
}

func (s *scripted) note(call string) error {
	s.calls = append(s.calls, call)
	return nil
}

func (s *scripted) ActiveVersion() version.Protocol                  { return s.active }
func (s *scripted) Now() time.Time                                   { return time.Now() }
func (s *scripted) Timeout(placement.Step) time.Duration             { return time.Minute }
func (s *scripted) RecordStep(context.Context, placement.Step) error { return s.note("record") }
func (s *scripted) ForgetStep(context.Context, placement.Step) error { return s.note("forget") }

func (s *scripted) Report(outcome Outcome, _ placement.Step, _ reason.Reason) {
	_ = s.note(map[Outcome]string{Done: "done", GivenUp: "given up"}[outcome])
}

func (s *scripted) Route(address keyspace.Address) (keyspace.Route, bool) {
	return *s.directory.Find(keyspace.Position{Address: address}), true
}

func (s *scripted) Change(_ context.Context, _ keyspace.Address, request *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	_ = s.note("change")
	outcome := s.answer(request)
	if outcome == peerpb.ChangeResponse_OUTCOME_DONE {
		s.directory, _ = s.directory.With(applyChange(s.directory[0], request))
	}
	return &peerpb.ChangeResponse{Outcome: outcome, Reason: "so it says"}
}

func (s *scripted) mergeStep() placement.Step {
	left := s.directory[0]
	return placement.Step{Action: placement.Merge, Partition: left.ID, Epoch: left.Epoch, Range: left.Range, Right: s.directory[1].Descriptor}
}

func TestAStepIsRecordedFirstAndEndsInBoundedTime(t *testing.T) {
	for name, test := range map[string]struct {
		answer     peerpb.ChangeResponse_Outcome
		rightEpoch keyspace.Epoch
		calls      []string
		err        string
		within     time.Duration
	}{
		"done":                         {peerpb.ChangeResponse_OUTCOME_DONE, 5, []string{"record", "change", "done", "forget"}, "", 0},
		"refused":                      {peerpb.ChangeResponse_OUTCOME_REFUSED, 5, []string{"record", "change", "given up", "forget"}, "so it says", time.Second},
		"never answered":               {peerpb.ChangeResponse_OUTCOME_UNKNOWN, 5, []string{"record", "change", "given up", "forget"}, "too long", time.Minute},
		"the right one has changed":    {peerpb.ChangeResponse_OUTCOME_STALE, 6, []string{"record", "given up", "forget"}, "changed by something else", 0},
		"only its leader knows it has": {peerpb.ChangeResponse_OUTCOME_STALE, 5, []string{"record", "change", "given up", "forget"}, "so it says", time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			cluster := newScripted(func(*peerpb.ChangeRequest) peerpb.ChangeResponse_Outcome { return test.answer })
			step, began := cluster.mergeStep(), time.Now()
			cluster.directory[1].Epoch = test.rightEpoch
			err := New(t.Context(), cluster, nil).Execute(step, nil)
			if (err == nil) != (test.err == "") || err != nil && !strings.Contains(err.Error(), test.err) || time.Since(began) > test.within {
				t.Errorf("%s: after %s, got error %v; want %q within %s", name, time.Since(began), err, test.err, test.within)
			}
			if calls := slices.Compact(cluster.calls); !slices.Equal(calls, test.calls) {
				t.Errorf("%s: the calls were %q; want %q", name, calls, test.calls)
			}
		})
	}
}

func TestAStoppedLoopLeavesItsRecordsToTheNext(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	cluster := newScripted(func(*peerpb.ChangeRequest) peerpb.ChangeResponse_Outcome {
		stop()
		return peerpb.ChangeResponse_OUTCOME_UNKNOWN
	})
	if err := New(ctx, cluster, nil).Execute(cluster.mergeStep(), nil); err == nil || !slices.Equal(cluster.calls, []string{"record", "change"}) {
		t.Errorf("got error %v after the calls %q", err, cluster.calls)
	}
}

// watched is an empty cluster that counts the planner's passes.
type watched struct {
	*scripted
	passes atomic.Int32
}

func (w *watched) Snapshot() (placement.Snapshot, placement.Policy) {
	w.passes.Add(1)
	return placement.Snapshot{Now: time.Now(), Load: new(hotspot.View)}, placement.DefaultPolicy()
}

func TestThePlannerRunsWhenWokenAndSeldomInACalmCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := &watched{scripted: newScripted(nil)}
		e := New(t.Context(), cluster, nil)
		go e.Run()
		passesIn := func(d time.Duration) int32 {
			before := cluster.passes.Load()
			time.Sleep(d)
			synctest.Wait()
			return cluster.passes.Load() - before
		}
		passesIn(2*calmTime + 100*time.Millisecond)
		if passes := passesIn(10 * calmInterval); passes != 10 {
			t.Errorf("a calm cluster got %d passes in ten intervals", passes)
		}
		time.AfterFunc(time.Millisecond, e.Wake)
		if passes := passesIn(minPlanGap); passes != 1 {
			t.Errorf("a wake was followed by %d passes", passes)
		}
		if passes := passesIn(4 * planInterval); passes != 4 {
			t.Errorf("just after a wake, there were %d passes in four intervals", passes)
		}
	})
}

// The release recorded every step, and protocol 1 records a split that protocol 2 makes in one change.
func TestAResumedStepIsForgottenEvenIfANewOneWouldNotBeRecorded(t *testing.T) {
	for _, step := range []placement.Step{{Action: placement.MoveLeader, To: 1}, {Action: placement.Split, SplitAt: []keyspace.Address{"m"}}} {
		cluster := newScripted(nil) // both steps have been made already
		cluster.active = version.CheapSteps
		left := cluster.directory[0]
		step.Partition, step.Epoch, step.Range = left.ID, left.Epoch, left.Range
		e := New(t.Context(), cluster, nil)
		e.Resume([]placement.Step{step})
		if e.workers.Wait(); !slices.Contains(cluster.calls, "forget") {
			t.Errorf("%s: the calls were %q", step.Action, cluster.calls)
		}
	}
}
