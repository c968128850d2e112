package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

func timelineCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "timeline INCIDENT FILE",
		Short: "Draw throughput through an incident, with adaptation on and off",
		Long: `Run even load and then an incident on capped nodes, as skew does, once with
adaptation on and once with it off. Draw the throughput of each second, and the
cluster's steps, in an SVG file.`,
		Example: "  go -C bench run . timeline viral-item ../docs/images/viral-item.svg",
		Args:    cobra.ExactArgs(2),
	}
	l := newCappedRig(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		i := slices.IndexFunc(incidents, func(in incident) bool { return in.name == args[0] && in.hasOnset() })
		if i < 0 {
			return fmt.Errorf("%s is no incident; skew --help lists them", args[0])
		}
		return l.use(cmd.Context(), func() error {
			story := story{
				title: fmt.Sprintf("%s: operations a second on six nodes with %d%% of a core each", args[0], l.options.cpuPercent),
				onset: l.options.before.Truncate(time.Second),
			}
			for _, s := range []side{adapted, unadapted} {
				t, err := l.runTrial(cmd.Context(), incidents[i], s)
				if err != nil {
					return fmt.Errorf("%s: %w", s.name, err)
				}
				progressf("  %-24s %s", s.name, t)
				story.lines = append(story.lines, t.line(s.name))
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

// line joins the even load and the whole incident.
func (t trial) line(name string) line {
	l := line{name: name, opsPerS: slices.Concat(t.even.seconds, t.seconds), flaw: cmp.Or(t.failure, t.unsaturated(true))}
	for _, e := range t.events {
		at := e.Time.AsTime().Sub(t.began) + time.Duration(len(t.even.seconds))*time.Second
		if at >= 0 && at.Seconds() <= float64(len(l.opsPerS)) && slices.Contains(stepActions, e.Action) {
			l.steps = append(l.steps, step{at, e.Action})
		}
	}
	return l
}
