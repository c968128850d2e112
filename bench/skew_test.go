package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func saturated(opsPerS float64) trial {
	return trial{period: period{opsPerS: opsPerS, throttled: []float64{0.2, 0.95}, busy: 0.6}}
}

func TestRatioIsTheMedianOfValidPairs(t *testing.T) {
	idle, crowded, failed := saturated(990), saturated(990), saturated(990)
	idle.throttled, crowded.busy, failed.failure = []float64{0.89}, 0.85, "1 wrong answer"
	for name, test := range map[string]struct {
		over    []trial
		figure  float64
		counted int
		met     bool
	}{
		"met":                    {[]trial{saturated(50), saturated(200), saturated(90)}, 0.9, 3, true},
		"missed":                 {[]trial{saturated(50), saturated(200), saturated(89)}, 0.89, 3, false},
		"invalid ones left out":  {[]trial{idle, crowded, failed, saturated(50)}, 0.5, 1, false},
		"none valid is not met":  {[]trial{idle, crowded}, 9.9, 0, false},
		"between the middle two": {[]trial{saturated(100), saturated(200)}, 1.5, 2, true},
	} {
		var pairs []pair
		for _, over := range test.over {
			pairs = append(pairs, pair{adapted: over, unadapted: saturated(100)})
		}
		r := ratio("even", "", adapted, unadapted, 0.9).row(pairs)
		if *r.Figure != test.figure || r.Counted != test.counted || *r.Met != test.met || (r.Note == "") != (r.Counted == len(pairs)) {
			t.Errorf("%s: got figure %v in %+v", name, *r.Figure, r)
		}
	}
}

func TestWhatNeverHappenedMissesItsTarget(t *testing.T) {
	named := responseChecks(adapted, 0)[0]
	after := func(d time.Duration) pair { return pair{adapted: trial{response: response{named: d}}} }
	rows := []row{
		named.row([]pair{after(never), after(never), after(time.Millisecond)}),
		named.row([]pair{after(never), after(time.Second), after(time.Millisecond)}),
	}
	var out bytes.Buffer
	if err := printRows(&out, rows, true); err != nil {
		t.Fatal(err)
	}
	var got []map[string]any
	if err := json.Unmarshal(out.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	if got[0]["figure"] != nil || got[0]["met"] != false || got[1]["figure"] != 1.0 || got[1]["met"] != true || got[1]["target"] != 1.0 {
		t.Errorf("got %s", &out)
	}
}

func TestAComparisonHasNoTargetAndNeedsItsRemedy(t *testing.T) {
	striped := saturated(300)
	striped.salted = true
	r := saltComparison().row([]pair{{salted: striped, funnelled: saturated(200)}, {salted: saturated(900), funnelled: saturated(200)}})
	if *r.Figure != 1.5 || r.Counted != 1 || r.Met != nil || !strings.Contains(r.Note, "not salted") {
		t.Errorf("got figure %v in %+v", *r.Figure, r)
	}
}

func TestOnlyADiagnosedSequenceNamesASequentialIncident(t *testing.T) {
	sequential := &pb.Heat{Diagnosis: "sequential"}
	hot := &pb.HotResponse{Sequences: []*pb.HotSequence{{Prefix: []byte("a/")}, {Prefix: []byte("b/17"), Heat: sequential}, {Prefix: []byte("c"), Heat: sequential}}}
	for head, want := range map[string]bool{"a": false, "b": true, "c": true, "d": false} {
		if got := namesSequence(hot, head); got != want {
			t.Errorf("the keys after %s: named is %t", head, got)
		}
	}
}

func TestChoosingRowsRunsOnlyTheirSides(t *testing.T) {
	chosen, err := choose(incidents, []string{"viral-item", "put"}, []string{"off", "named"})
	if err != nil || len(chosen) != 1 || !slices.Equal(chosen[0].sides(), []side{adapted, unadapted}) {
		t.Errorf("got %v, %v", chosen, err)
	}
	for _, bad := range [][2][]string{{{"virus"}, nil}, {nil, {"odd"}}, {{"put"}, {"named"}}} {
		if _, err := choose(incidents, bad[0], bad[1]); err == nil {
			t.Errorf("%v was accepted", bad)
		}
	}
}

func TestEveryIncidentIsAWorkloadThatCanBeNamed(t *testing.T) {
	for _, in := range slices.Concat(incidents, peerIncidents) {
		w, err := workload.New(in.workload, workload.MinKeys)
		if err != nil {
			t.Fatal(err)
		}
		if slices.ContainsFunc(in.checks, func(c check) bool { return c.id == "named" }) && len(w.HotKeys()) == 0 {
			t.Errorf("%s has no hot keys", in.name)
		}
	}
}

func TestOnlyADiagnosisOfTheRightKeysNamesAnIncident(t *testing.T) {
	hot := &pb.HotResponse{
		Keys: []*pb.HotKey{{Key: []byte("a")}, {Key: []byte("b"), Heat: &pb.Heat{Diagnosis: "read-hot-key"}}},
		Partitions: []*pb.HotPartition{
			{End: &pb.Bound{Key: []byte("e")}, Heat: &pb.Heat{Share: 0.4}},
			{Start: &pb.Bound{Key: []byte("e")}, End: &pb.Bound{Key: []byte("m")}, Heat: &pb.Heat{Diagnosis: "hot-range", Share: 0.09}},
			{Start: &pb.Bound{Key: []byte("m")}, Heat: &pb.Heat{Diagnosis: "hot-range", Share: 0.4}},
		},
	}
	for keys, want := range map[string]bool{"a": false, "b": true, "c d": false, "f g": false, "k n": true, "x y": true} {
		if got := names(hot, strings.Fields(keys)); got != want {
			t.Errorf("keys %s: named is %t", keys, got)
		}
	}
}

func TestOwnCgroup(t *testing.T) {
	for memberships, want := range map[string]string{
		"0::/user.slice/a.scope\n":                 "/sys/fs/cgroup/user.slice/a.scope",
		"3:cpuset:/x\n2:cpu,cpuacct:/job\n0::/u\n": "/sys/fs/cgroup/cpu/job",
	} {
		if got := ownCgroup(memberships); got != want {
			t.Errorf("%q gives %s, want %s", memberships, got, want)
		}
	}
}

// A plain directory stands in for the kernel's.
func TestCapsWriteOnlyToTheirOwnCgroups(t *testing.T) {
	for _, test := range []struct{ marker, content, control, want string }{
		{"cgroup.subtree_control", "cpu memory", "cpu.max", "1000 10000"},
		{"cpu.cfs_quota_us", "-1", "cpu.cfs_quota_us", "1000"},
		{"cgroup.subtree_control", "cpuset memory", "", ""},
		{"unrelated", "", "", ""},
	} {
		parent := t.TempDir()
		if err := writeControl(parent, test.marker, test.content); err != nil {
			t.Fatal(err)
		}
		c, err := newCaps(parent, 2)
		if (err == nil) != (test.control != "") {
			t.Fatalf("%+v: error is %v", test, err)
		}
		if err != nil {
			continue
		}
		if err := c.limit(10); err != nil {
			t.Fatal(err)
		}
		got, _ := os.ReadFile(filepath.Join(c.dirs[1], test.control))
		marker, _ := os.ReadFile(filepath.Join(parent, test.marker))
		if string(got) != test.want || string(marker) != test.content {
			t.Errorf("%+v: the child has %q and the parent %q", test, got, marker)
		}
	}
}

func TestOneRefusedBystanderMissesTheTarget(t *testing.T) {
	for refused, met := range map[int64]bool{0: true, 1: false} {
		r := bystanderChecks(besideBot)[1].row([]pair{{besideBot: {}}, {besideBot: {bystandersRefused: refused}}, {besideBot: {}}})
		if *r.Figure != float64(refused) || *r.Met != met || *r.Target != 0 {
			t.Errorf("%d refused in one pair of three: %+v", refused, r)
		}
	}
}

func TestWhatMustAlwaysHoldIsNotMetWithAPairUnfinished(t *testing.T) {
	r := bystanderChecks(besideBot)[1].row([]pair{{besideBot: {}}, {}, {besideBot: {failure: "1 wrong answer"}}})
	if *r.Met || !strings.Contains(r.Note, "not finished") || !strings.Contains(r.Note, "not counted") {
		t.Errorf("got %+v", r)
	}
}

func TestARemedyIsInForceAtTheFirstHintOrFinishedStep(t *testing.T) {
	onset := time.Now()
	event := func(action string, after time.Duration) *pb.Event {
		return &pb.Event{Action: action, Diagnosis: "hot-range", Time: timestamppb.New(onset.Add(after))}
	}
	events := []*pb.Event{event("split", -time.Second), event("release", 1), event("merge", 2), event("spread-reads", 3), event("split", time.Second)}
	for hinted, want := range map[time.Duration]time.Duration{never: time.Second, time.Millisecond: time.Millisecond} {
		w := &watcher{onset: onset, cancel: func() {}, hinted: hinted}
		if r := w.stop(events); r.remedied != want || r.steps != 4 {
			t.Errorf("with a hint after %s: %s", hinted, r)
		}
	}
}

func TestAnIncidentIsHeldAgainstTheEvenLoadBeforeIt(t *testing.T) {
	// The incident leaves the nodes idle, which must not keep it from counting.
	dip := trial{even: saturated(200).period, period: period{opsPerS: 100, seconds: []float64{180, 20, 100}, throttled: []float64{0.3}}}
	rows := incident{checks: hotspotChecks(0.9, 0)}.rows([]pair{{adapted: dip}})
	if whole, worst := rows[0], rows[1]; *whole.Figure != 0.5 || *worst.Figure != 0.1 || whole.Counted != 1 || *whole.Met || *worst.Met {
		t.Errorf("got %+v and %+v", whole, worst)
	}
}

func TestEvenLoadBelowTheCapsSpoilsOnlyTheFiguresMadeFromIt(t *testing.T) {
	run := saturated(100)
	run.even = period{opsPerS: 200, throttled: []float64{0.3}}
	pairs := []pair{{adapted: run, unadapted: run}}
	if even, off := overEven("", "", adapted, 0.9).row(pairs), neverSlower.row(pairs); even.Counted != 0 || off.Counted != 1 {
		t.Errorf("got %+v and %+v", even, off)
	}
}

func TestMovingHeatIsMeasuredOverFourStays(t *testing.T) {
	for stay, want := range map[time.Duration]time.Duration{0: 30 * time.Second, 5 * time.Second: 30 * time.Second, 20 * time.Second: 80 * time.Second} {
		if got := (cappedOptions{}).duration(incident{stay: stay}); got != want {
			t.Errorf("stays of %s are measured for %s", stay, got)
		}
	}
}

func TestBystandersWhoGotNoAnswerMissTheirTarget(t *testing.T) {
	if r := bystanderChecks(besideBot)[0].row([]pair{{besideBot: {alone: period{p99Ms: 10}}}}); *r.Met {
		t.Errorf("got %+v", r)
	}
}

func TestOnlyElectionsThatWereNotOrderedAreLostLeaders(t *testing.T) {
	before, after := map[uint64]uint64{2: 5, 3: 5, 4: 5, 5: 5}, map[uint64]uint64{2: 5, 3: 6, 4: 8, 9: 1}
	events := []*pb.Event{{Action: "move-leader", Partition: 3}, {Action: "move-replica", Partition: 4}, {Action: "split", Partition: 4}, {Action: "controller"}}
	if got := unplannedElections(before, after, events); got != 3 {
		t.Errorf("counted %d, want two in partition 4 and one in the system partition", got)
	}
}
