package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

// cappedOptions shape every run on capped nodes.
type cappedOptions struct {
	before, during         time.Duration
	clients, callers, keys int
	cpuPercent             int
	rate                   float64
	cgroup, prepared       string
	equal, verbose         bool
}

func skewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "skew [INCIDENT...]",
		Short: "Measure throughput under skew, on nodes with capped CPU",
		Long: `Measure throughput under skew, from the onset of each incident. On shared cores a
hot key is faster than even load, so each node gets its own CPU allowance, in a
cgroup that this command creates and removes. That needs Linux and, usually, root.
The rows called valkey need valkey-server on PATH.

A run counts only if even load had its busiest node throttled in 90% of periods,
the machine stayed under 85% busy, and no call failed or gave a wrong answer.`,
		Example: `  go -C bench run . skew
  go -C bench run . skew viral-item --rows even,worst,off --pairs 1 --during 10s -v
  go -C bench run . skew put get --rows even --against /usr/local/bin/kvd`,
	}
	l, t := newCappedRig(cmd), &table{incidents: incidents}
	t.compareBuilds(cmd, &l.site)
	cmd.Flags().Float64Var(&l.options.rate, "rate", 0, "operations a second at which latencies are compared (default: 70% of what even load reaches, or 50% beside a bot)")
	return t.command(cmd, l)
}

// newCappedRig returns a cappedRig whose options are the command's flags.
func newCappedRig(cmd *cobra.Command) *cappedRig {
	l := &cappedRig{unprepared: map[string]error{}}
	l.addFlags(cmd)
	o, flags := &l.options, cmd.Flags()
	flags.DurationVar(&o.before, "before", 8*time.Second, "how long even load is measured before the onset")
	flags.DurationVar(&o.during, "during", 0, "how long the incident lasts (default: 30s, or four stays of moving heat if that is longer)")
	flags.BoolVar(&o.equal, "equal-partitions", false, "start from twelve equal partitions, and not from the layout that the cluster makes under even load")
	flags.IntVar(&o.clients, "clients", 128, "independent clients")
	flags.IntVar(&o.callers, "callers", 512, "concurrent calls, over all clients")
	flags.IntVar(&o.keys, "keys", workload.DefaultKeys, "keys to load")
	flags.IntVar(&o.cpuPercent, "cpu", 10, "each node's allowance, in percent of a core")
	flags.StringVar(&o.cgroup, "cgroup", "", "the cgroup `directory` in which to create the nodes' own (default: this process's)")
	flags.StringVar(&o.prepared, "prepared", "", "keep the loaded clusters that trials are copied from in this `directory`, for later runs of the same builds")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "show the throughput of each second beside the cluster's events")
	return l
}

func (o cappedOptions) check() error {
	switch {
	case o.before < time.Second || o.during != 0 && o.during < time.Second:
		return errors.New("--before and --during must be at least 1s")
	case o.clients < 1 || o.callers < o.clients:
		return errors.New("--clients must be above zero, and --callers at least --clients")
	case !(o.rate >= 0):
		return errors.New("--rate must be above zero")
	case o.cpuPercent < 10:
		return errors.New("--cpu must be at least 10: the kernel's least allowance is 1 ms a period")
	}
	return nil
}

// use calls work with the cgroups in place.
func (l *cappedRig) use(ctx context.Context, work func() error) (err error) {
	if err := l.options.check(); err != nil {
		return err
	}
	if l.caps, err = newCaps(l.options.cgroup, cappedNodes); err != nil {
		return fmt.Errorf("cannot cap the nodes' CPU, without which the figures would mean nothing: %w", err)
	}
	defer func() { err = errors.Join(err, l.caps.remove()) }()
	return l.site.use(ctx, work)
}
