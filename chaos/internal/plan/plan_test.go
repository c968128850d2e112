package plan

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var points = []string{"append/before", "split/after", "snapshot/before", coordinatorPoint}

func mustMake(t rapid.TB, spec Spec) Plan {
	spec.Points = points
	plan, err := Make(spec)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return plan
}

func TestSeedFixesThePlan(t *testing.T) {
	spec := Spec{Seed: 7, Duration: time.Minute, Nodes: 4}
	first := mustMake(t, spec)
	if !reflect.DeepEqual(first, mustMake(t, spec)) {
		t.Error("one seed gave two plans")
	}
	if spec.Seed++; reflect.DeepEqual(first, mustMake(t, spec)) {
		t.Error("two seeds gave one plan")
	}
}

func TestMinuteHasEveryFaultAndTheyOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		replicas := rapid.SampledFrom([]int{3, 5}).Draw(t, "replicas")
		plan := mustMake(t, Spec{Seed: rapid.Uint64().Draw(t, "seed"), Duration: time.Minute, Nodes: replicas + 1, Replicas: replicas})
		leftOut := map[int][]Name{3: {KillTwo, WipeTwo, SetReplicas}, 5: {Wipe}}[replicas]
		for _, name := range Names() {
			if plan.Has(name) == slices.Contains(leftOut, name) {
				t.Fatalf("whether there is a %s is %t", name, plan.Has(name))
			}
		}
		for i, process := range plan[0] {
			if network := plan[1][i]; process.Name == Pause && network.At+network.For <= process.At {
				t.Fatalf("%+v does not overlap %+v", network, process)
			}
		}
	})
}

func TestFaultsFitTheRunAndTheCluster(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spec := Spec{Seed: rapid.Uint64().Draw(t, "seed"), Nodes: rapid.IntRange(3, 9).Draw(t, "nodes")}
		if spec.Nodes >= 5 && rapid.Bool().Draw(t, "five replicas") {
			spec.Replicas = 5
		}
		spec.Duration = time.Duration(rapid.IntRange(5, 1800).Draw(t, "seconds")) * time.Second
		for _, track := range mustMake(t, spec) {
			var free time.Duration
			nodes := spec.Nodes
			for _, fault := range track {
				nodes += map[Name]int{Join: 1, Drain: -1}[fault.Name]
				needsMove := fault.Point != "" && CauseOf(fault.Point) == Move
				if fault.At < free || fault.At+fault.For > spec.Duration || nodes < 3 || nodes > spec.Nodes+1 || needsMove && nodes == max(spec.Replicas, 3) {
					t.Fatalf("%+v does not fit", fault)
				}
				free = fault.At + fault.For
			}
		}
	})
}

func TestOnlyTheNamedFaultsArePlanned(t *testing.T) {
	faults := slices.Concat(mustMake(t, Spec{Duration: time.Minute, Nodes: 3, Only: []Name{Pause}})...)
	if len(faults) != 10 || slices.ContainsFunc(faults, func(f Fault) bool { return f.Name != Pause }) {
		t.Errorf("got %+v; want ten pauses", faults)
	}
}

func TestImpossibleWishesAreRefused(t *testing.T) {
	for want, spec := range map[string]Spec{
		`no fault "flood"; the faults are kill-leader`: {Duration: time.Minute, Nodes: 4, Only: []Name{"flood"}},
		"needs at least 4 nodes":                       {Duration: time.Minute, Nodes: 3, Only: []Name{Drain}},
		"needs at least 5 nodes":                       {Duration: time.Minute, Nodes: 4, Only: []Name{SetReplicas}},
		"needs at least 6 nodes":                       {Duration: time.Minute, Nodes: 5, Replicas: 5, Only: []Name{Drain}},
		"needs 5 replicas":                             {Duration: time.Minute, Nodes: 6, Only: []Name{WipeTwo}},
		"too short":                                    {Duration: 5 * time.Second, Nodes: 4, Only: []Name{Pause, KillAll}},
	} {
		if _, err := Make(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v; want %q", err, want)
		}
	}
}
