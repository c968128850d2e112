package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

func timelineCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "timeline WORKLOAD FILE",
		Short: "Draw throughput through an incident, with adaptation on and off",
		Long: `Run even load and then an incident on capped nodes, as skew does, once with
adaptation on and once with it off. Draw the throughput of each second, and the
cluster's steps, in an SVG file.`,
		Example: "  go -C bench run . timeline viral-item ../docs/images/viral-item.svg",
		Args:    cobra.ExactArgs(2),
	}
	l := newLab(cmd)
	var before, during time.Duration
	cmd.Flags().DurationVar(&before, "before", 8*time.Second, "how long the load is even")
	cmd.Flags().DurationVar(&during, "during", 22*time.Second, "how long the incident then lasts")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if before < time.Second || during < time.Second {
			return errors.New("--before and --during must be at least 1s")
		}
		if w, err := workload.New(args[0], workload.MinKeys); err != nil {
			return err
		} else if len(w.HotKeys()) == 0 {
			return fmt.Errorf("%s is no incident", w.Name)
		}
		return l.use(cmd.Context(), func() error {
			story := story{
				title: fmt.Sprintf("%s: operations a second on six nodes with %d%% of a core each", args[0], l.options.cpuPercent),
				onset: before.Truncate(time.Second),
			}
			for _, s := range []side{adapted, unadapted} {
				line, err := l.film(cmd.Context(), args[0], s, story.onset, during)
				if err != nil {
					return fmt.Errorf("%s: %w", s.name, err)
				}
				story.lines = append(story.lines, line)
			}
			return timelineChart(story).save(args[1])
		})
	}
	return cmd
}

// story is one incident, as each of some sides went through it.
type story struct {
	title string
	onset time.Duration
	lines []line
}

type line struct {
	name    string
	opsPerS []float64 // of each second
	steps   []step
	flaw    string // why it would not count as a figure
}

type step struct {
	at     time.Duration
	action string
}

func (l *lab) film(ctx context.Context, name string, s side, before, during time.Duration) (line, error) {
	result := line{name: s.name}
	w, err := workload.New(name, l.options.keys)
	if err != nil {
		return result, err
	}
	t, err := l.onFreshCluster(ctx, w, s, func(c *cluster, d *driver) (t trial, err error) {
		watch := &watcher{admin: c.admin, verbose: l.options.verbose}
		d.run.SetEven(true)
		if !syncx.Sleep(ctx, leadIn) {
			return t, ctx.Err()
		}
		if err := watch.skipPast(ctx); err != nil {
			return t, err
		}
		d.stop()
		d.start(ctx, true, false)
		if !syncx.Sleep(ctx, before) {
			return t, ctx.Err()
		}
		d.run.SetEven(false)
		if err := l.measure(ctx, d.run.Completed, during, s.nodes, &t); err != nil {
			return t, err
		}
		report := d.stop()
		for _, second := range report.Timeline[:min(len(report.Timeline), int((before+during)/time.Second))] {
			result.opsPerS = append(result.opsPerS, second.OpsPerS)
		}
		events, err := watch.newSteps(ctx)
		for _, e := range events {
			result.steps = append(result.steps, step{e.Time.AsTime().Sub(report.Start), e.Action})
		}
		result.steps = slices.DeleteFunc(result.steps, func(s step) bool { return s.at < 0 || s.at > before+during })
		return t, err
	})
	if err == nil {
		result.flaw = cmp.Or(t.failure, t.unsaturated())
		progressf("  %-24s %s", s.name, t)
	}
	return result, err
}
