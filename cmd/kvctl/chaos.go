package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/chaos"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

func chaosRunCommand(a *app) *cobra.Command {
	options := chaos.Options{Progress: func(line string) { a.out.notef("%s", line) }}
	var runs int
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Start a local cluster, hit it with faults under traffic, and check what it did",
		Long: `Start a local cluster, hit it with faults under traffic, and check what it did.
It ignores --endpoints: no other cluster is touched. The exit code is 0 for pass,
and 1 for fail or inconclusive.

With --runs it makes that many runs, one after another, and prints a line for each.
Their seeds count up from --seed, which is new each time unless it is given. Only
the runs that do not pass are kept.

Faults:
` + wrapWords(chaos.Faults()),
		Example: "  kvctl chaos run\n  kvctl chaos run --runs 20\n  kvctl chaos run --replicas 5\n  kvctl chaos run --seed 7 --duration 5m --faults pause,partition",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("seed") {
				options.Seed = rand.Uint64N(1_000_000_000)
			}
			if !cmd.Flags().Changed("nodes") {
				options.Nodes = max(options.Nodes, min(options.Replicas, 5)+1)
			}
			if cmd.Flags().Changed("runs") {
				return runChaosSeries(cmd.Context(), a.out, options, runs)
			}
			result, err := chaos.Run(cmd.Context(), options)
			return printChaos(a.out, result, err)
		},
	}
	flags := cmd.Flags()
	flags.Uint64Var(&options.Seed, "seed", 0, "the `number` that fixes the plan of faults (default: random)")
	flags.IntVar(&runs, "runs", 0, "make this `number` of runs, each with another seed")
	flags.DurationVar(&options.Duration, "duration", time.Minute, "how long traffic and faults last")
	flags.IntVar(&options.Nodes, "nodes", 4, "the `number` of nodes to begin with, 3 to 9; with --replicas 5, the default is 6")
	flags.IntVar(&options.Replicas, "replicas", 3, "the `number` of replicas of each partition, 3 or 5; 5 adds faults that take two nodes at once")
	flags.StringSliceVar(&options.Faults, "faults", nil, "`names` of the faults to use (default: all that fit)")
	flags.StringVar(&options.Kvd, "kvd", "", "`path` of kvd (default: beside kvctl, on PATH, or built from this checkout)")
	flags.StringVar(&options.Dir, "dir", "", "an empty `directory` to save the run in (default: a new temporary one)")
	return cmd
}

func chaosCheckCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "check DIR",
		Short:   "Judge a saved run again",
		Example: "  kvctl chaos check /tmp/heatsink-chaos-7-1234",
		Args:    arguments(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			result, err := chaos.Check(args[0])
			return printChaos(a.out, result, err)
		},
	}
}

func chaosError(err error) error {
	if errors.Is(err, chaos.ErrInvalid) {
		return asUsage(err)
	}
	return err
}

func printChaos(out *output, result *chaos.Result, err error) error {
	if err != nil {
		return chaosError(err)
	}
	err = out.print(result, func(w io.Writer) {
		linef(w, "")
		row(w, "CHECK", "VERDICT", "COVERED")
		for _, check := range result.Checks {
			row(w, check.Name, string(check.Verdict), check.Covered)
		}
		printChaosCounts(w, "Faults fired", result.Faults)
		printChaosCounts(w, "Actions seen", result.Actions)
		for _, check := range result.Checks {
			printChaosFindings(w, check)
		}
		linef(w, "")
		linef(w, "%s: seed %d, %s, saved in %s", strings.ToUpper(string(result.Verdict)), result.Seed, plural(result.Operations, "call"), result.Dir)
	})
	if err == nil && result.Verdict != chaos.Pass {
		return exit(exitNo, nil)
	}
	return err
}

func printChaosCounts(w io.Writer, title string, counts map[string]int) {
	linef(w, "")
	linef(w, "%s:", title)
	words := each(slices.Sorted(maps.Keys(counts)), func(name string) string { return fmt.Sprintf("%s %d", name, counts[name]) })
	for line := range strings.SplitSeq(wrapWords(words), "\n") {
		row(w, line)
	}
}

func printChaosFindings(w io.Writer, check chaos.CheckResult) {
	for _, finding := range check.Findings {
		linef(w, "")
		linef(w, "%s: %s", check.Name, finding.Message)
		for _, call := range finding.Calls {
			linef(w, "  %s", call)
		}
		if finding.Picture != "" {
			linef(w, "  picture: %s", finding.Picture)
		}
	}
	if check.Omitted > 0 {
		linef(w, "%s: and %d more", check.Name, check.Omitted)
	}
}

// wrapWords lists words with commas between, in indented lines that fit a terminal.
func wrapWords(words []string) string {
	const width = 78
	var lines []string
	for _, word := range words {
		last := len(lines) - 1
		if last >= 0 && len(lines[last])+len(word)+2 <= width {
			lines[last] += ", " + word
		} else {
			lines = append(lines, "  "+word)
		}
	}
	return strings.Join(lines, ",\n")
}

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
