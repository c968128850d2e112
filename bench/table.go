package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// table is a command's incidents, and what the user asked of them.
type table struct {
	incidents     []incident
	only          []string // ids of checks
	pairs         int
	output, chart string
}

// command returns one that has measure produce the chosen rows. It prints those that were
// measured even if that stops early.
func (t *table) command(cmd *cobra.Command, measure func(chosen []incident, add func([]row)) error) *cobra.Command {
	for _, in := range t.incidents {
		cmd.ValidArgs = append(cmd.ValidArgs, in.name)
	}
	cmd.Long += "\n\nChoose from (default all): " + strings.Join(cmd.ValidArgs, ", ")
	flags := cmd.Flags()
	flags.StringSliceVar(&t.only, "rows", nil, "only these rows: "+strings.Join(checkIDs(t.incidents), ", "))
	flags.IntVar(&t.pairs, "pairs", 3, "how often each side is run")
	flags.StringVarP(&t.output, "output", "o", "table", "table or json")
	flags.StringVar(&t.chart, "chart", "", "also draw the throughput ratios in this SVG `file`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case t.output != "table" && t.output != "json":
			return fmt.Errorf("--output is %q; it must be table or json", t.output)
		case t.pairs < 1:
			return errors.New("--pairs must be above zero")
		}
		chosen, err := choose(t.incidents, args, t.only)
		if err != nil {
			return err
		}
		var rows []row
		err = measure(chosen, func(more []row) { rows = append(rows, more...) })
		if len(rows) > 0 {
			err = errors.Join(err, printRows(cmd.OutOrStdout(), rows, t.output == "json"))
		}
		if len(rows) > 0 && t.chart != "" {
			err = errors.Join(err, ratioChart(rows).save(t.chart))
		}
		return err
	}
	return cmd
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

// pair holds one trial of each side.
type pair map[side]trial

// runPairs runs an incident's sides in turns. Rate is that of the paced ones.
func (t *table) runPairs(in incident, rate float64, run func(side) (trial, error)) (rows []row, _ error) {
	var pairs []pair
	sides := in.sides()
	for n := range t.pairs {
		progressf("%s, pair %d of %d", in.name, n+1, t.pairs)
		trials := pair{}
		for _, s := range sides {
			began := time.Now()
			result, err := run(s)
			if err != nil {
				return rows, fmt.Errorf("%s, %s: %w", in.name, s.name, err)
			}
			trials[s] = result
			progressf("  %-24s %s (%.0f s)", s.name, result, time.Since(began).Seconds())
		}
		pairs = append(pairs, trials)
		slices.Reverse(sides) // so that drift favours none
		rows = in.rows(pairs, rate)
		for _, r := range rows {
			progressf("  so far: %s = %s", r.Name, strings.TrimSpace(formatFigure(r.Figure)+" "+r.Note))
		}
	}
	return rows, nil
}
