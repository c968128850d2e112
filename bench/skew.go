package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/workload"
)

type skewOptions struct {
	rows                          []string
	pairs                         int
	measure, still, settle, flood time.Duration
	clients, callers, keys        int
	cpuPercent, basePort          int
	memoryMiB                     int64
	rate                          float64
	kvd, cgroup, output           string
	verbose                       bool
}

func skewCommand() *cobra.Command {
	var names []string
	for _, in := range incidents {
		names = append(names, in.name)
	}
	cmd := &cobra.Command{
		Use:   "skew [INCIDENT...]",
		Short: "Measure throughput under skew, on nodes with capped CPU",
		Long: `Measure throughput under skew. On shared cores a hot key is faster than even
load, so each node gets its own CPU allowance, in a cgroup that this command
creates and removes. That needs Linux and, usually, root.

A run counts only if its busiest node was throttled in 90% of periods, the machine
stayed under 85% busy, and no call failed or gave a wrong answer.

Incidents (default all): ` + strings.Join(names, ", "),
		Example:   "  go -C bench run . skew\n  go -C bench run . skew viral-item --rows even,off --pairs 1 -v",
		ValidArgs: names,
	}
	var o skewOptions
	flags := cmd.Flags()
	flags.StringSliceVar(&o.rows, "rows", nil, "only these rows: "+strings.Join(checkIDs(), ", "))
	flags.IntVar(&o.pairs, "pairs", 3, "how often each side is run")
	flags.DurationVar(&o.measure, "measure", 4*time.Second, "how long throughput is measured")
	flags.DurationVar(&o.still, "still", 3*time.Second, "an incident has settled once the cluster has taken no step for this long")
	flags.DurationVar(&o.settle, "settle", 30*time.Second, "the longest wait for an incident to settle")
	flags.DurationVar(&o.flood, "flood", time.Minute, "how long overload lasts")
	flags.IntVar(&o.clients, "clients", 128, "independent clients")
	flags.IntVar(&o.callers, "callers", 512, "concurrent calls, over all clients")
	flags.IntVar(&o.keys, "keys", workload.DefaultKeys, "keys to load")
	flags.Float64Var(&o.rate, "rate", 0, "operations a second at which latencies are compared (default: 70% of what even load reaches, or 50% beside a bot)")
	flags.IntVar(&o.cpuPercent, "cpu", 10, "each node's allowance, in percent of a core")
	flags.Int64Var(&o.memoryMiB, "memory", 768, "each node's budget, in MiB")
	flags.IntVar(&o.basePort, "base-port", 17400, "node i listens on this port + 2i, and serves HTTP on the next")
	flags.StringVar(&o.kvd, "kvd", "", "the kvd to measure (default: built from this checkout)")
	flags.StringVar(&o.cgroup, "cgroup", "", "the cgroup `directory` in which to create the nodes' own (default: this process's)")
	flags.StringVarP(&o.output, "output", "o", "table", "table or json")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "show the cluster's events, and the throughput of each second")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := o.check(); err != nil {
			return err
		}
		chosen, err := choose(args, o.rows)
		if err != nil {
			return err
		}
		rows, err := skew(cmd.Context(), chosen, o)
		if len(rows) > 0 {
			err = errors.Join(err, printRows(cmd.OutOrStdout(), rows, o.output == "json"))
		}
		return err
	}
	return cmd
}

func (o skewOptions) check() error {
	switch {
	case o.output != "table" && o.output != "json":
		return fmt.Errorf("--output is %q; it must be table or json", o.output)
	case o.pairs < 1 || o.clients < 1 || o.measure <= 0 || o.still <= 0 || o.settle <= 0 || o.flood <= 0 || o.memoryMiB <= 0:
		return errors.New("--pairs, --clients, --measure, --still, --settle, --flood and --memory must be above zero")
	case o.callers < o.clients:
		return errors.New("--callers must be at least --clients")
	case !(o.rate >= 0):
		return errors.New("--rate must be above zero")
	case o.cpuPercent < 10:
		return errors.New("--cpu must be at least 10: the kernel's least allowance is 1 ms a period")
	}
	return nil
}

func checkIDs() []string {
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

// choose narrows the table to the named incidents and rows. No names means all.
func choose(names, rows []string) ([]incident, error) {
	for _, name := range names {
		if !slices.ContainsFunc(incidents, func(in incident) bool { return in.name == name }) {
			return nil, fmt.Errorf("there is no incident %q; --help lists them", name)
		}
	}
	for _, id := range rows {
		if !slices.Contains(checkIDs(), id) {
			return nil, fmt.Errorf("there is no row %q; choose from %s", id, strings.Join(checkIDs(), ", "))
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
		return nil, errors.New("none of those rows applies to those incidents")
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

// skew returns the rows that it measured, also when it stops early.
func skew(ctx context.Context, chosen []incident, o skewOptions) (rows []row, err error) {
	caps, err := newCaps(o.cgroup, adapted.nodes)
	if err != nil {
		return nil, fmt.Errorf("cannot cap the nodes' CPU, without which the figures would mean nothing: %w", err)
	}
	defer func() { err = errors.Join(err, caps.remove()) }()
	dir, err := os.MkdirTemp("", "heatsink-bench-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if o.kvd == "" {
		if o.kvd, err = buildKvd(ctx, dir); err != nil {
			return nil, err
		}
	}

	l := &lab{options: o, dir: dir, caps: caps}
	for _, in := range chosen {
		pairs, err := l.runPairs(ctx, in)
		if len(pairs) > 0 {
			rows = append(rows, in.rows(pairs, l.rate)...)
		}
		if ctx.Err() != nil {
			return rows, errors.New("interrupted")
		}
		if err != nil {
			return rows, fmt.Errorf("%s: %w", in.name, err)
		}
	}
	return rows, nil
}

// pair holds one trial of each side.
type pair map[side]trial

func (l *lab) runPairs(ctx context.Context, in incident) ([]pair, error) {
	var pairs []pair
	sides := in.sides()
	if slices.ContainsFunc(sides, func(s side) bool { return s.paced }) {
		if err := l.chooseRate(ctx, in); err != nil {
			return nil, err
		}
	}
	for n := range l.options.pairs {
		progressf("%s, pair %d of %d", in.name, n+1, l.options.pairs)
		trials := pair{}
		for _, s := range sides {
			began := time.Now()
			t, err := l.runTrial(ctx, in.workload(), s)
			if err != nil {
				return pairs, fmt.Errorf("%s: %w", s.name, err)
			}
			trials[s] = t
			progressf("  %-19s %s (%.0f s)", s.name, t, time.Since(began).Seconds())
		}
		pairs = append(pairs, trials)
		slices.Reverse(sides) // so that drift favours none
		for _, r := range in.rows(pairs, l.rate) {
			progressf("  so far: %s = %s", r.Name, strings.TrimSpace(formatFigure(r.Figure)+" "+r.Note))
		}
	}
	return pairs, nil
}

// chooseRate picks one that the cluster has room for if the load is spread, since
// machines differ too much for a constant.
func (l *lab) chooseRate(ctx context.Context, in incident) error {
	s, ofCapacity := evenOff, 0.7
	if in.name == "bot" {
		s.alone, ofCapacity = true, botOfCapacity
	}
	if l.rate = l.options.rate; l.rate > 0 {
		return nil
	}
	t, err := l.runTrial(ctx, in.name, s)
	if err != nil {
		return fmt.Errorf("find a rate: %w", err)
	}
	l.rate = max(1, math.Round(ofCapacity*t.opsPerS))
	progressf("%s: the fixed rate is %.0f a second, as even load reached %s", in.name, l.rate, t)
	return nil
}
