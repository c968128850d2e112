package chaos

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestSeriesDeletesARunThatPassedAndKeepsOneThatWasInterrupted(t *testing.T) {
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

func TestSeriesPassesOnlyIfEveryRunDoes(t *testing.T) {
	for want, cases := range map[Verdict][][]Verdict{
		Pass:         {{Pass, Pass}},
		Fail:         {{Fail, Pass}, {Inconclusive, Fail}, {Fail}},
		Inconclusive: {{Inconclusive, Pass}, {Pass}},
	} {
		for _, verdicts := range cases {
			series := Series{Verdict: Inconclusive, Planned: 2}
			for _, verdict := range verdicts {
				series.add(SeriesRun{Result: Result{Verdict: verdict}})
			}
			if series.Verdict != want {
				t.Errorf("%v of two runs give %s; want %s", verdicts, series.Verdict, want)
			}
		}
	}
}

func TestRunThatCouldNotBeMadeIsKeptAndInconclusive(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "seed-7")
	run := keepUnlessPassed(Options{Seed: 7, Dir: dir}, func() (*Result, error) { return nil, errors.New("the cluster did not form") })
	if _, err := os.Stat(dir); err != nil || run.Verdict != Inconclusive || run.Seed != 7 || run.Error != "the cluster did not form" {
		t.Errorf("the run is %+v, and its directory: %v", run, err)
	}
}
