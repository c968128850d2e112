//go:build system

package chaos

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/plan"
	"github.com/heatsink-kv/heatsink/internal/node"
)

func TestLongPowerCutAtEveryCrashPoint(t *testing.T) {
	var faults []plan.Fault
	for _, point := range node.CrashPoints() {
		faults = append(faults, plan.Fault{Name: plan.CrashPoint, Point: point})
	}
	for _, name := range []plan.Name{plan.KillMoveSource, plan.KillMoveTarget} {
		for _, point := range plan.MovePoints() {
			faults = append(faults, plan.Fault{Name: name, Point: point})
		}
	}
	sideBySide(t, max(1, 3/slowdown), faults)
}

func TestLongSeriesDeletesARunThatPassedAndKeepsOneThatWasInterrupted(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var finished []SeriesRun
	options := Options{Seed: 7, Duration: 8 * time.Second, Nodes: 3, Faults: []string{"cut-client"}, Kvd: kvd(), Dir: t.TempDir()}
	options.Progress = func(line string) {
		if strings.Contains(line, "cut-client:") && len(finished) == 1 {
			interrupt()
		}
	}
	series := must(RunSeries(ctx, options, 3, func(run SeriesRun) { finished = append(finished, run) }))
	wantPass(t, &finished[0].Result)
	if series.Verdict != Inconclusive || series.Passed != 1 || series.Inconclusive != 1 || len(series.Runs) != 2 {
		t.Fatalf("the series is %+v", series)
	}
	kept := filepath.Join(options.Dir, "seed-8")
	if left := must(os.ReadDir(options.Dir)); len(left) != 1 || finished[0].Dir != "" || finished[1].Dir != kept {
		t.Errorf("%v is left, and the runs name %q and %q", left, finished[0].Dir, finished[1].Dir)
	}
	if again := must(Check(kept)); again.Seed != 8 {
		t.Errorf("the run that is kept has the seed %d", again.Seed)
	}
}
