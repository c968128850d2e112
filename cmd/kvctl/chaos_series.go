package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/heatsink-kv/heatsink/chaos"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// runChaosSeries prints a line as each run ends. With JSON, which comes at the end, those go to stderr.
func runChaosSeries(ctx context.Context, out *output, options chaos.Options, runs int) error {
	options.Progress = nil
	var writeErr error
	done := 0
	series, err := chaos.RunSeries(ctx, options, runs, func(run chaos.SeriesRun) {
		done++
		line := fmt.Sprintf("%d/%d %s", done, runs, describeChaosRun(run))
		if out.json() {
			out.notef("%s", line)
		} else {
			writeErr = cmp.Or(writeErr, out.printText(func(w io.Writer) { row(w, line) }))
		}
	})
	if err != nil {
		return chaosError(err)
	}
	err = cmp.Or(writeErr, out.print(series, func(w io.Writer) {
		linef(w, "")
		linef(w, "%s: %d of %s passed, %d failed, %d inconclusive", strings.ToUpper(string(series.Verdict)),
			series.Passed, plural(series.Planned, "run"), series.Failed, series.Inconclusive)
		if series.Failed+series.Inconclusive > 0 {
			linef(w, "For a run's findings, give its directory to `kvctl chaos check`.")
		}
	}))
	if err == nil && series.Verdict != chaos.Pass {
		return exit(exitNo, nil)
	}
	return err
}

func describeChaosRun(run chaos.SeriesRun) string {
	line := fmt.Sprintf("%s: seed %d", strings.ToUpper(string(run.Verdict)), run.Seed)
	if run.Error != "" {
		return line + ", " + run.Error
	}
	line += ", " + plural(run.Operations, "call")
	unmet := slicex.Filter(run.Checks, func(c chaos.CheckResult) bool { return c.Verdict == run.Verdict && c.Verdict != chaos.Pass })
	if len(unmet) > 0 {
		line += " (" + strings.Join(each(unmet, func(c chaos.CheckResult) string { return c.Name }), ", ") + ")"
	}
	if run.Dir != "" {
		line += ", saved in " + run.Dir
	}
	return line
}
