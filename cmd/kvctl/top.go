package main

import (
	"context"
	"errors"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/cmd/kvctl/internal/top"
	"github.com/heatsink-kv/heatsink/internal/observe/summary"
	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// adminSource gets a summary over gRPC.
type adminSource struct{ admin pb.AdminClient }

func (s adminSource) Status(ctx context.Context, r *pb.StatusRequest) (*pb.StatusResponse, error) {
	return s.admin.Status(ctx, r)
}

func (s adminSource) Hot(ctx context.Context, r *pb.HotRequest) (*pb.HotResponse, error) {
	return s.admin.Hot(ctx, r)
}

func (s adminSource) HeatMap(ctx context.Context, r *pb.HeatMapRequest) (*pb.HeatMapResponse, error) {
	return s.admin.HeatMap(ctx, r)
}

func (s adminSource) ListEvents(ctx context.Context, r *pb.EventsRequest) ([]*pb.Event, error) {
	return streams.Collect(s.admin.Events(ctx, r))
}

func topCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "top", Short: "Watch the heat, the remedies and the nodes, live", Args: arguments(0, 0),
		Long: `Watch the heat, the remedies and the nodes, live: the dashboard, in a terminal.

Keys: tab or 1 to 4 change the view, w the time shown, p pauses, q quits.
Into a pipe, or with -o json, it prints the present once, with keys escaped.`,
		Example: "  kvctl top\n  kvctl top --interval 5s",
	}
	interval := cmd.Flags().Duration("interval", time.Second, "how often to refresh")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *interval < 100*time.Millisecond {
			return usagef("--interval is %s; it must be at least 100ms", *interval)
		}
		return a.conn.withAdmin(cmd, reads|long, func(ctx context.Context, admin pb.AdminClient) error {
			take := func(request *pb.HeatMapRequest) (*summary.Summary, error) {
				ctx, cancel := context.WithTimeout(ctx, min(a.conn.timeout, summary.Timeout))
				defer cancel()
				return summary.Take(ctx, adminSource{admin}, request)
			}
			// The first summary is fetched before the screen starts, so that an error stays
			// visible.
			screen, first, err := top.New(take, *interval)
			switch {
			case err != nil:
				return err
			case a.out.json():
				return a.out.print(first, nil)
			case !a.out.stdoutIsTerminal || !a.stdinIsTerminal:
				return a.out.write([]byte(ansi.Strip(screen.Snapshot())))
			}
			_, err = tea.NewProgram(screen, tea.WithContext(ctx), tea.WithInput(a.stdin), tea.WithOutput(a.out.stdout), tea.WithoutSignalHandler()).Run()
			if ctx.Err() != nil && errors.Is(err, tea.ErrProgramKilled) {
				return nil
			}
			return err
		})
	}
	return cmd
}
