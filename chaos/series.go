package chaos

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// maxRuns bounds a series, whose plans are all made before its first run.
const maxRuns = 10_000

// Series is the outcome of several runs that differ only in their seeds.
type Series struct {
	// Verdict is Fail if any run failed, and Pass only if all were made and passed.
	Verdict Verdict `json:"verdict"`
	// Planned is how many runs were asked for. An interrupted series has fewer.
	Planned      int         `json:"planned"`
	Passed       int         `json:"passed"`
	Failed       int         `json:"failed"`
	Inconclusive int         `json:"inconclusive"`
	Runs         []SeriesRun `json:"runs"`
}

// SeriesRun is one run of a series. If it passed, it has been deleted and its Dir is empty.
type SeriesRun struct {
	Result
	// Error says why the run could not be made or judged. It then counts as inconclusive.
	Error string `json:"error,omitempty"`
}

// RunSeries makes runs one after another, with seeds that count up from options.Seed, and
// calls finished after each. It goes on after a run that does not pass, and keeps that run
// in a directory under options.Dir. An error means that no run took place.
func RunSeries(ctx context.Context, options Options, runs int, finished func(SeriesRun)) (*Series, error) {
	if runs < 1 || runs > maxRuns {
		return nil, fmt.Errorf("%w options: runs is %d; it must be 1 to %d", ErrInvalid, runs, maxRuns)
	}
	seeds := make([]uint64, runs)
	for i := range seeds {
		seeds[i] = options.Seed + uint64(i)
	}
	options, plans, discard, err := prepare(ctx, options, seeds)
	if err != nil {
		return nil, err
	}
	defer discard()
	dir, err := makeDir(options.Dir, "heatsink-chaos-")
	if err != nil {
		return nil, err
	}
	if options.Dir == "" {
		defer func() { _ = os.Remove(dir) }() // which fails if a run is kept in it
	}
	series := &Series{Verdict: Inconclusive, Planned: runs, Runs: []SeriesRun{}}
	for i := 0; i < runs && ctx.Err() == nil; i++ {
		options.Seed, options.Dir = seeds[i], filepath.Join(dir, fmt.Sprintf("seed-%d", seeds[i]))
		run := keepUnlessPassed(options, func() (*Result, error) { return execute(ctx, options, plans[i]) })
		series.add(run)
		finished(run)
	}
	return series, nil
}

// keepUnlessPassed makes a run's directory, calls execute, and deletes the directory if the run passed.
func keepUnlessPassed(options Options, execute func() (*Result, error)) SeriesRun {
	var result *Result
	err := os.Mkdir(options.Dir, 0o750)
	if err == nil {
		result, err = execute()
	}
	if err != nil {
		return SeriesRun{Result: Result{Verdict: Inconclusive, Seed: options.Seed, Dir: options.Dir}, Error: err.Error()}
	}
	if result.Verdict == Pass && os.RemoveAll(result.Dir) == nil {
		result.Dir = ""
	}
	return SeriesRun{Result: *result}
}

func (s *Series) add(run SeriesRun) {
	s.Runs = append(s.Runs, run)
	switch run.Verdict {
	case Pass:
		s.Passed++
	case Fail:
		s.Failed++
	default:
		s.Inconclusive++
	}
	switch {
	case s.Failed > 0:
		s.Verdict = Fail
	case s.Passed == s.Planned:
		s.Verdict = Pass
	}
}
