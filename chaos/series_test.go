package chaos

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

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
