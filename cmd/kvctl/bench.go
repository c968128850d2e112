package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	maxBenchClients = 4096
	maxBenchCallers = 65536
)

type benchFlags struct {
	workload.Options
	clients, keys int
	unary         bool
}

func benchCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "bench WORKLOAD | replay FILE", Short: "Put load on the cluster, check the answers and measure it", Args: arguments(1, 2),
		Long: benchHelp(),
		Example: `  kvctl bench viral-item --duration 30s
  kvctl bench put --callers 512 --unary
  kvctl bench ycsb-b --rate 5000 -o json
  kvctl bench replay requests.csv`,
	}
	var f benchFlags
	flags := cmd.Flags()
	flags.DurationVar(&f.Duration, "duration", 10*time.Second, "how long to run; Ctrl-C stops early and still reports")
	flags.IntVar(&f.clients, "clients", 1, "independent clients, each with its own connections")
	flags.IntVar(&f.Callers, "callers", 64, "concurrent calls, shared among the clients")
	flags.Float64Var(&f.Rate, "rate", 0, "offer this `number` of operations a second, and count latency from when each was due")
	flags.BoolVar(&f.unary, "unary", false, "use plain gRPC calls spread over all nodes, not the Go client")
	flags.BoolVar(&f.Even, "even", false, "spread the workload's operations evenly over its keys")
	flags.BoolVar(&f.Alone, "alone", false, "of big-tenant and bot, run only the bystanders")
	flags.DurationVar(&f.Stay, "stay", workload.DefaultStay, "how long the heat of moving-hotspot stays in one place")
	flags.IntVar(&f.keys, "keys", workload.DefaultKeys, "how many keys a built-in workload uses")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !flags.Changed("callers") {
			f.Callers = max(f.Callers, f.clients)
		}
		if err := f.check(); err != nil {
			return err
		}
		w, err := chooseWorkload(args, f.keys)
		if err != nil {
			return asUsage(err)
		}
		if f.Alone && !w.HasBystanders() {
			return usagef("--alone needs a workload with bystanders: big-tenant or bot")
		}
		if flags.Changed("stay") && !w.Moves() {
			return usagef("--stay needs a workload whose heat moves: moving-hotspot")
		}
		if flags.Changed("tenant") {
			a.out.notef("--tenant is ignored: %s uses tenant %s", w.Name, w.Tenant())
		}
		return bench(cmd.Context(), a.conn, a.out, w, f)
	}
	return cmd
}

func benchHelp() string {
	var help strings.Builder
	help.WriteString(`Put load on the cluster, check every answer, and report throughput, latency and a
timeline with the cluster's events. It loads the keys that it needs, into tenants
named bench-* alone. It exits with 1 if a call failed or an answer was wrong.
Calls that were throttled are counted apart, as refused.

Workloads:
`)
	for _, kind := range workload.Kinds() {
		fmt.Fprintf(&help, "  %-16s%s\n", kind.Name, kind.Summary)
	}
	fmt.Fprintf(&help, "  %-16s%s", "replay FILE", "a trace, looped: one key a line, or CSV with op, key and value_size")
	return help.String()
}

func (f benchFlags) check() error {
	switch {
	case f.Duration <= 0:
		return usagef("--duration is %s; it must be above zero", f.Duration)
	case f.Stay <= 0:
		return usagef("--stay is %s; it must be above zero", f.Stay)
	case f.clients < 1 || f.clients > maxBenchClients:
		return usagef("--clients is %d; it must be 1 to %d", f.clients, maxBenchClients)
	case f.Callers < f.clients || f.Callers > maxBenchCallers:
		return usagef("--callers is %d; it must be from %d (one for each client) to %d", f.Callers, f.clients, maxBenchCallers)
	case f.Rate < 0 || math.IsNaN(f.Rate) || math.IsInf(f.Rate, 0):
		return usagef("--rate is %v; it must be a number above zero", f.Rate)
	}
	return nil
}

func chooseWorkload(args []string, keys int) (*workload.Workload, error) {
	switch replay := args[0] == "replay"; {
	case replay != (len(args) == 2):
		return nil, errors.New("the form is `kvctl bench WORKLOAD` or `kvctl bench replay FILE`")
	case !replay:
		return workload.New(args[0], keys)
	}
	file, err := os.Open(args[1])
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	w, err := workload.Replay(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", args[1], err)
	}
	return w, nil
}

// bench connects, loads the workload's keys, runs it, audits the result and prints the report.
func bench(ctx context.Context, c *connector, out *output, w *workload.Workload, f benchFlags) error {
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	admin := pb.NewAdminClient(conn)
	clients, loader, err := benchClients(ctx, c, admin, w, f)
	if err != nil {
		return err
	}
	defer func() { _, _ = clients.Close(), loader.Close() }()

	// The generator's heap is small, and collecting it often would take CPU from
	// any nodes on this machine.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	dividing, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	if err := w.Divide(dividing, admin); err != nil {
		return c.adminError(err, reads)
	}
	if err := benchLoad(ctx, out, w, loader); err != nil {
		return err
	}

	out.notef("running %s for %s in tenant %s: %s on %s", w.Name, f.Duration, w.Tenant(), plural(f.Callers, "caller"), plural(len(clients), "client"))
	if out.stderrIsTerminal {
		f.EachSecond = func(s workload.Second) {
			out.progressf("%d s: %s operations a second, p99 %.1f ms, %s", s.Second+1, perSecond(s.OpsPerS), s.P99Ms, plural(s.Errors, "error"))
		}
	}
	var audience *workload.Audience
	if w.HasWatchers() {
		if audience, err = w.Watch(ctx, clients); err != nil {
			return err
		}
	}
	report := w.Start(ctx, clients, f.Options).Wait()
	if interrupted(ctx) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), c.timeout)
		defer cancel()
	}
	if audience != nil {
		audience.Finish(ctx, &report)
	}
	w.Audit(ctx, loader, &report)
	if err := markEvents(context.WithoutCancel(ctx), admin, c.timeout, &report); err != nil {
		out.notef("the timeline lacks the cluster's events: %s", c.adminError(err, reads))
	}
	if err := out.print(report, func(w io.Writer) { benchTables(w, report) }); err != nil {
		return err
	}
	switch {
	case report.Wrong > 0:
		return exit(exitNo, fmt.Errorf("%s; the first: %s", plural(report.Wrong, "wrong answer"), report.FirstWrong))
	case report.Errors > 0:
		return exit(exitNo, fmt.Errorf("%s failed; the first: %s", plural(report.Errors, "call"), report.FirstError))
	case report.Delivery != nil && report.Delivery.Behind > 0:
		return exit(exitNo, fmt.Errorf("%s never saw the last write", plural(report.Delivery.Behind, "watcher")))
	}
	return nil
}

// benchClients connects the clients that make the load, and one more that loads and audits the
// keys. That one is the Go client even in a --unary run, because it is quicker.
func benchClients(ctx context.Context, c *connector, admin pb.AdminClient, w *workload.Workload, f benchFlags) (workload.Clients, workload.Store, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	cluster, err := admin.Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return nil, nil, c.adminError(err, reads)
	}
	credentials, _ := c.credentials() // connect has loaded them
	options := credentials.DialOptions()
	stream := workload.Stream(c.endpoints, client.WithDialOptions(options...))
	dial := stream
	if f.unary {
		up := slices.DeleteFunc(cluster.Nodes, func(n *pb.NodeStatus) bool { return n.State == "down" || n.State == "dead" })
		dial = workload.Unary(each(up, (*pb.NodeStatus).GetAddress), options...)
	}
	clients, err := w.Connect(ctx, dial, f.clients)
	if err != nil {
		return nil, nil, err
	}
	loader, err := stream(ctx, 0)
	if err != nil {
		_ = clients.Close()
	}
	return clients, loader, err
}

func benchLoad(ctx context.Context, out *output, w *workload.Workload, store workload.Store) error {
	began, progress := time.Now(), everySecond()
	loaded, err := w.Load(ctx, store, func(done, total int) {
		progress.Do(func() { out.progressf("loading: %s of %s keys", count(done), count(total)) })
	})
	switch {
	case interrupted(ctx):
		return errors.New("interrupted while loading")
	case err == nil && loaded > 0:
		out.notef("loaded %s in %.1f s", plural(loaded, "key"), time.Since(began).Seconds())
	}
	return err
}

// markEvents adds the cluster's events to the report's timeline.
func markEvents(ctx context.Context, admin pb.AdminClient, timeout time.Duration, report *workload.Report) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	events, err := streams.Collect(admin.Events(ctx, &pb.EventsRequest{}))
	for _, e := range events {
		report.Mark(workload.Event{Time: e.Time.AsTime(), Action: e.Action, Diagnosis: e.Diagnosis, Subject: e.Subject, Reason: e.Reason})
	}
	return err
}
