package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// rig is the servers on which a command runs its trials.
type rig interface {
	// use checks the flags, and calls work between setting up and clearing away.
	use(ctx context.Context, work func() error) error
	runTrial(ctx context.Context, in incident, s side) (trial, error)
}

// table is a command's incidents, what the user asked of them, and what has been measured.
type table struct {
	incidents                 []incident
	only                      []string // ids of checks
	pairs                     int      // by default 3
	output, chart, appendPath string
	site                      *site // set if the command can compare two builds

	rows   []row
	broken []error // of the trials that gave no result
}

// command makes cmd measure the chosen rows on a rig. It prints those that were measured even
// if it is stopped early.
func (t *table) command(cmd *cobra.Command, r rig) *cobra.Command {
	for _, in := range t.incidents {
		cmd.ValidArgs = append(cmd.ValidArgs, in.name)
	}
	cmd.Long += "\n\nChoose from (default all): " + strings.Join(cmd.ValidArgs, ", ")
	flags := cmd.Flags()
	flags.StringSliceVar(&t.only, "rows", nil, "only these rows: "+strings.Join(checkIDs(t.incidents), ", "))
	flags.IntVar(&t.pairs, "pairs", cmp.Or(t.pairs, 3), "how often each side is run")
	flags.StringVarP(&t.output, "output", "o", "table", "table or json")
	flags.StringVar(&t.chart, "chart", "", "also draw the throughput ratios in this SVG `file`")
	flags.StringVar(&t.appendPath, "append", "", "also add each row to this `file` as soon as it is known, as a line of JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		chosen, err := choose(t.incidents, args, t.only)
		if err := cmp.Or(err, t.check(), needValkey(chosen)); err != nil {
			return err
		}
		err = r.use(cmd.Context(), func() error {
			for _, in := range chosen {
				if t.site != nil && t.site.against != "" {
					in = in.againstOtherBuild()
				}
				if err := t.runPairs(cmd.Context(), in, func(s side) (trial, error) { return r.runTrial(cmd.Context(), in, s) }); err != nil {
					return err
				}
			}
			return nil
		})
		if len(t.rows) > 0 {
			err = errors.Join(err, printRows(cmd.OutOrStdout(), t.rows, t.output == "json"))
		}
		if len(t.rows) > 0 && t.chart != "" {
			err = errors.Join(err, ratioChart(t.rows).save(t.chart))
		}
		return errors.Join(append(t.broken, err)...)
	}
	return cmd
}

// compareBuilds gives the command the flag --against.
func (t *table) compareBuilds(cmd *cobra.Command, s *site) {
	t.site = s
	cmd.Flags().StringVar(&s.against, "against", "", "also measure this other `kvd`, in turns with the first, and compare their throughputs")
}

func (t *table) check() error {
	switch {
	case t.output != "table" && t.output != "json":
		return fmt.Errorf("--output is %q; it must be table or json", t.output)
	case t.pairs < 1:
		return errors.New("--pairs must be above zero")
	}
	return appendRows(t.appendPath, nil) // a bad path shows before anything is measured
}

func checkIDs(incidents []incident) []string {
	var ids []string
	for _, in := range incidents {
		for _, c := range in.checks {
			if !slices.Contains(ids, c.id) {
				ids = append(ids, c.id)
			}
		}
	}
	return ids
}

// choose narrows a table to the named incidents and rows. No names means all.
func choose(incidents []incident, names, rows []string) ([]incident, error) {
	for _, name := range names {
		if !slices.ContainsFunc(incidents, func(in incident) bool { return in.name == name }) {
			return nil, fmt.Errorf("there is no %q to measure; --help lists what there is", name)
		}
	}
	for _, id := range rows {
		if ids := checkIDs(incidents); !slices.Contains(ids, id) {
			return nil, fmt.Errorf("there is no row %q; choose from %s", id, strings.Join(ids, ", "))
		}
	}
	var chosen []incident
	for _, in := range incidents {
		in.checks = slices.DeleteFunc(slices.Clone(in.checks), func(c check) bool { return len(rows) > 0 && !slices.Contains(rows, c.id) })
		if len(in.checks) > 0 && (len(names) == 0 || slices.Contains(names, in.name)) {
			chosen = append(chosen, in)
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New("none of those rows applies to those names")
	}
	return chosen, nil
}

// sides returns what the incident's checks need to have run, each once.
func (in incident) sides() []side {
	var sides []side
	for _, c := range in.checks {
		for _, s := range c.sides {
			if !slices.Contains(sides, s) {
				sides = append(sides, s)
			}
		}
	}
	return sides
}

// againstOtherBuild adds each check again for the other build, as a comparison. It also adds
// the ratios of the two builds' throughputs on the incident's first side.
func (in incident) againstOtherBuild() incident {
	const noSlower = 0.97
	checks := slices.Clone(in.checks)
	for _, c := range in.checks {
		if c.sides[0].store == heatsink {
			c.title, c.sides = c.title+"; the other build", slices.Clone(c.sides)
			for i, s := range c.sides {
				c.sides[i] = s.onOtherBuild()
			}
			checks = append(checks, comparison(c))
		}
	}
	if s := in.checks[0].sides[0]; s.store == heatsink && (in.checks[0].throughput || s.callers > 0) {
		whole := ratio("", "throughput ÷ the other build's", s, s.onOtherBuild(), noSlower)
		whole.uncapped = s.nodes == 0
		if checks = append(checks, whole); in.hasOnset() {
			checks = append(checks, evenRatio("", "even load ÷ the other build's", s, s.onOtherBuild(), noSlower))
		}
	}
	in.checks = checks
	return in
}

// pair holds one trial of each side, but for those that broke.
type pair map[side]trial

// of returns the trials of some sides, or nil if one of them broke.
func (p pair) of(sides []side) (trials []trial) {
	for _, s := range sides {
		t, ran := p[s]
		if !ran {
			return nil
		}
		trials = append(trials, t)
	}
	return trials
}

// runPairs runs an incident's sides in turns, and adds its rows. A trial that breaks
// costs only the figures that need it.
func (t *table) runPairs(ctx context.Context, in incident, run func(side) (trial, error)) error {
	var pairs []pair
	var rows []row
	turns, began := in.sides(), time.Now()
	for n := 0; n < t.pairs && ctx.Err() == nil; n++ {
		progressf("%s, pair %d of %d", in.name, n+1, t.pairs)
		trials := pair{}
		for _, s := range turns {
			began := time.Now()
			switch result, err := run(s); {
			case err == nil:
				trials[s] = result
				progressf("  %-24s %s (%.0f s)", s.name, result, time.Since(began).Seconds())
			case ctx.Err() == nil:
				err = fmt.Errorf("%s, %s: %w", in.name, s.name, err)
				t.broken = append(t.broken, err)
				progressf("  %v", err)
			}
			if ctx.Err() != nil {
				break
			}
		}
		pairs = append(pairs, trials)
		slices.Reverse(turns) // so that drift favours none
		rows = in.rows(pairs)
		for _, r := range rows {
			progressf("  so far: %s = %s", r.Name, strings.TrimSpace(formatFigure(r.Figure)+" "+r.Note))
		}
	}
	progressf("%s took %.0f s", in.name, time.Since(began).Seconds())
	t.rows = append(t.rows, rows...)
	return errors.Join(appendRows(t.appendPath, rows), ctx.Err())
}
