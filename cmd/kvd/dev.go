package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	defaultBasePort = 7400
	maxDevNodes     = 32
	devStartTimeout = 30 * time.Second
)

type devOptions struct {
	nodes, basePort int
	dataDir, resp   string
	memory          byteSize
}

func devCommand() *cobra.Command {
	options := devOptions{memory: defaultMemoryBytes}
	command := &cobra.Command{
		Use:   "dev",
		Short: "Run a local cluster of real processes, until Ctrl-C",
		Example: `  kvd dev
  kvd dev --resp 127.0.0.1:6379
  kvd dev --nodes 5 --base-port 8400 --data-dir ./cluster`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := options.check(); err != nil {
				return err
			}
			if err := runDev(command.Context(), command.OutOrStdout(), options); err != nil {
				return failure{err}
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.IntVar(&options.nodes, "nodes", 3, "the `number` of nodes")
	flags.IntVar(&options.basePort, "base-port", defaultBasePort, "the first `port`; each node takes two, for gRPC and HTTP")
	flags.StringVar(&options.resp, "resp", "", "the first node's `address` for Redis clients; the others take the next ports (default: none)")
	flags.StringVar(&options.dataDir, "data-dir", "", "a `directory` that keeps data and logs between runs (default: a temporary one)")
	flags.Var(&options.memory, "memory", "each node's memory budget")
	return command
}

func (o devOptions) check() error {
	if o.nodes < 1 || o.nodes > maxDevNodes {
		return fmt.Errorf("--nodes is %d; it must be 1 to %d", o.nodes, maxDevNodes)
	}
	if highest := 65536 - 2*o.nodes; o.basePort < 1 || o.basePort > highest {
		return fmt.Errorf("--base-port is %d; it must be 1 to %d", o.basePort, highest)
	}
	if err := (node.Config{DataDir: ".", Listen: o.address(0), RESP: o.resp, MemoryBytes: int64(o.memory)}).Check(); err != nil || o.resp == "" {
		return err
	}
	switch _, port := o.firstRESP(); {
	case port < 1 || port > 65536-o.nodes:
		return fmt.Errorf("the port of --resp is %d; it must be 1 to %d", port, 65536-o.nodes)
	case port < o.basePort+2*o.nodes && o.basePort < port+o.nodes:
		return fmt.Errorf("the ports of --resp overlap those of --base-port, which are %d to %d", o.basePort, o.basePort+2*o.nodes-1)
	}
	return nil
}

func (o devOptions) firstRESP() (host string, port int) {
	host, digits, _ := net.SplitHostPort(o.resp) // it has been checked
	port, _ = strconv.Atoi(digits)
	return host, port
}

// respAddress returns where a node, counted from 0, takes Redis clients. It is empty without --resp.
func (o devOptions) respAddress(i int) string {
	if o.resp == "" {
		return ""
	}
	host, port := o.firstRESP()
	return net.JoinHostPort(host, strconv.Itoa(port+i))
}

// address returns the address of the cluster's port at an offset from the first.
func (o devOptions) address(offset int) string { return fmt.Sprintf("127.0.0.1:%d", o.basePort+offset) }

func (o devOptions) endpoints() string {
	endpoints := make([]string, o.nodes)
	for i := range endpoints {
		endpoints[i] = o.address(2 * i)
	}
	return strings.Join(endpoints, ",")
}

func runDev(ctx context.Context, out io.Writer, options devOptions) error {
	for offset := range 2 * options.nodes {
		listener, err := node.Listen("--base-port", options.address(offset))
		if err != nil {
			return err
		}
		_ = listener.Close()
	}
	for i := 0; options.resp != "" && i < options.nodes; i++ {
		listener, err := node.Listen("--resp", options.respAddress(i))
		if err != nil {
			return err
		}
		_ = listener.Close()
	}
	fate := "kept"
	if options.dataDir == "" {
		dir, err := os.MkdirTemp("", "heatsink-dev-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		options.dataDir, fate = dir, "deleted on exit; keep them with --data-dir"
	}
	started, err := startChildren(options)
	defer started.stop()
	if err != nil {
		return err
	}
	state, err := awaitCluster(ctx, started, options.address(0))
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	welcome(out, options, started, state, fate)
	return supervise(ctx, out, started)
}

// awaitCluster founds the cluster if it is new, and waits until it is healthy. A cluster with data
// from an earlier run may never become healthy, so after devStartTimeout any status will do.
func awaitCluster(ctx context.Context, started *children, address string) (*pb.StatusResponse, error) {
	conn, err := grpc.NewClient(rpc.Target(address), rpc.DialOptions()...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	admin := pb.NewAdminClient(conn)
	ctx, cancel := context.WithTimeout(ctx, devStartTimeout)
	defer cancel()
	var state *pb.StatusResponse
	for {
		if _, err = admin.Init(ctx, &pb.InitRequest{}); err == nil || status.Code(err) == codes.AlreadyExists {
			var latest *pb.StatusResponse
			if latest, err = admin.Status(ctx, &pb.StatusRequest{}); err == nil {
				state = latest
			}
		}
		if state.GetHealthy() && len(state.GetNodes()) >= len(started.all) {
			return state, nil
		}
		select {
		case child := <-started.exited:
			return nil, fmt.Errorf("the node at %s stopped: %s", child.listen, child.exitReason())
		case <-ctx.Done():
			if state != nil {
				return state, nil
			}
			return nil, fmt.Errorf("the cluster did not start in %s: %w", devStartTimeout, err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func welcome(out io.Writer, options devOptions, started *children, state *pb.StatusResponse, fate string) {
	var text strings.Builder
	text.WriteString("Heatsink is running.\n\n")
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "  NODE\tGRPC\tHTTP\tPID")
	for _, child := range started.all {
		id := "?"
		if at := slices.IndexFunc(state.GetNodes(), func(n *pb.NodeStatus) bool { return n.GetAddress() == child.listen }); at >= 0 {
			id = fmt.Sprint(state.GetNodes()[at].GetId())
		}
		_, _ = fmt.Fprintf(table, "  %s\t%s\t%s\t%d\n", id, child.listen, child.http, child.command.Process.Pid)
	}
	_ = table.Flush()
	if options.resp != "" {
		host, port := options.firstRESP()
		fmt.Fprintf(&text, "\nRedis clients may use ports %d to %d, as in: redis-cli -h %s -p %[1]d\n", port, port+options.nodes-1, host)
	}
	for _, problem := range state.GetProblems() {
		fmt.Fprintf(&text, "\nWarning: %s.", problem)
	}
	fmt.Fprintf(&text, `
The dashboard is at http://%s/
Data and logs are in %s (%s).

Try, in another terminal (in a checkout, kvctl is "go run ./cmd/kvctl"):

  export HEATSINK_ENDPOINTS=%s
  kvctl put greeting hello
  kvctl get greeting
  kvctl bench viral-item --duration 20s &
  kvctl top
  kvctl events --follow

Ctrl-C stops the cluster.
`, started.all[0].http, options.dataDir, fate, options.endpoints())
	_, _ = io.WriteString(out, text.String())
}

// supervise reports nodes that stop, and does not restart them: a user may have killed one to see
// what happens. It returns when ctx ends or all nodes have stopped.
func supervise(ctx context.Context, out io.Writer, started *children) error {
	for range started.all {
		select {
		case <-ctx.Done():
			return nil
		case child := <-started.exited:
			_, _ = fmt.Fprintf(out, "\nThe node at %s stopped: %s.\nIts command was:\n  kvd %s\n", child.listen, child.exitReason(), strings.Join(child.args, " "))
		}
	}
	return errors.New("all nodes have stopped")
}
