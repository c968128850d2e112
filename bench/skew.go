package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

// labOptions shape every run on capped nodes.
type labOptions struct {
	measure, still, settle, flood time.Duration
	clients, callers, keys        int
	cpuPercent                    int
	rate                          float64
	cgroup, prepared              string
	verbose                       bool
}

func skewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "skew [INCIDENT...]",
		Short: "Measure throughput under skew, on nodes with capped CPU",
		Long: `Measure throughput under skew. On shared cores a hot key is faster than even
load, so each node gets its own CPU allowance, in a cgroup that this command
creates and removes. That needs Linux and, usually, root. The rows called valkey
need valkey-server on PATH.

A run counts only if its busiest node was throttled in 90% of periods, the machine
stayed under 85% busy, and no call failed or gave a wrong answer.`,
		Example: "  go -C bench run . skew\n  go -C bench run . skew viral-item --rows even,off --pairs 1 -v",
	}
	l, t := newLab(cmd), &table{incidents: incidents}
	o, flags := &l.options, cmd.Flags()
	flags.DurationVar(&o.measure, "measure", o.measure, "how long throughput is measured")
	flags.DurationVar(&o.still, "still", o.still, "an incident has settled once the cluster has taken no step for this long")
	flags.DurationVar(&o.settle, "settle", o.settle, "the longest wait for an incident to settle")
	flags.DurationVar(&o.flood, "flood", o.flood, "how long overload lasts")
	flags.Float64Var(&o.rate, "rate", 0, "operations a second at which latencies are compared (default: 70% of what even load reaches, or 50% beside a bot)")
	return t.command(cmd, func(chosen []incident) error {
		ctx := cmd.Context()
		if err := needValkey(chosen); err != nil {
			return err
		}
		return l.use(ctx, func() error {
			for _, in := range chosen {
				if err := l.chooseRate(ctx, in); err != nil && ctx.Err() == nil {
					t.broke(err)
				}
				if err := t.runPairs(ctx, in, l.rate, func(s side) (trial, error) { return l.runTrial(ctx, in.workload, s) }); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// newLab returns one that the command's flags will shape.
func newLab(cmd *cobra.Command) *lab {
	l := &lab{options: labOptions{measure: 4 * time.Second, still: 3 * time.Second, settle: 30 * time.Second, flood: 30 * time.Second}, unprepared: map[string]error{}}
	l.addFlags(cmd)
	o, flags := &l.options, cmd.Flags()
	flags.IntVar(&o.clients, "clients", 128, "independent clients")
	flags.IntVar(&o.callers, "callers", 512, "concurrent calls, over all clients")
	flags.IntVar(&o.keys, "keys", workload.DefaultKeys, "keys to load")
	flags.IntVar(&o.cpuPercent, "cpu", 10, "each node's allowance, in percent of a core")
	flags.StringVar(&o.cgroup, "cgroup", "", "the cgroup `directory` in which to create the nodes' own (default: this process's)")
	flags.StringVar(&o.prepared, "prepared", "", "keep the loaded clusters that trials are copied from in this `directory`, for later runs of the same kvd")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "show the cluster's events, and the throughput of each second")
	return l
}

func (o labOptions) check() error {
	switch {
	case o.clients < 1 || o.measure <= 0 || o.still <= 0 || o.settle <= 0 || o.flood <= 0:
		return errors.New("--clients and all durations must be above zero")
	case o.callers < o.clients:
		return errors.New("--callers must be at least --clients")
	case !(o.rate >= 0):
		return errors.New("--rate must be above zero")
	case o.cpuPercent < 10:
		return errors.New("--cpu must be at least 10: the kernel's least allowance is 1 ms a period")
	}
	return nil
}

// use calls work with the cgroups in place.
func (l *lab) use(ctx context.Context, work func() error) (err error) {
	if err := l.options.check(); err != nil {
		return err
	}
	if l.caps, err = newCaps(l.options.cgroup, adapted.nodes); err != nil {
		return fmt.Errorf("cannot cap the nodes' CPU, without which the figures would mean nothing: %w", err)
	}
	defer func() { err = errors.Join(err, l.caps.remove()) }()
	return l.site.use(ctx, work)
}

// chooseRate picks one that the cluster has room for if the load is spread, since
// machines differ too much for a constant.
func (l *lab) chooseRate(ctx context.Context, in incident) error {
	if l.rate = l.options.rate; l.rate > 0 || !slices.ContainsFunc(in.sides(), func(s side) bool { return s.paced }) {
		return nil
	}
	s, ofCapacity := evenOff, 0.7 // of which a big tenant's bystanders send a fifth
	if in.workload == "bot" {     // it keeps to no rate, so all of it is the bystanders'
		s.alone, ofCapacity = true, 0.5
	}
	t, err := l.runTrial(ctx, in.workload, s)
	if err != nil {
		return fmt.Errorf("%s: find a rate: %w", in.name, err)
	}
	l.rate = max(1, math.Round(ofCapacity*t.opsPerS))
	progressf("%s: the fixed rate is %.0f a second, as even load reached %s", in.name, l.rate, t)
	return nil
}
