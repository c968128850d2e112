//go:build system

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/client"
)

// cluster is some kvd processes that all have the same --join.
type cluster struct {
	t     *testing.T
	nodes []*process
	// kvctlPath is the kvctl that commands run, if not the one under test.
	kvctlPath string
	// kvctlFlags and kvctlEnv are given to every kvctl.
	kvctlFlags, kvctlEnv []string
}

// startCluster returns a healthy cluster whose nodes all have the given flags.
func startCluster(t *testing.T, size int, flags ...string) *cluster {
	t.Helper()
	c := newCluster(t, size, flags...)
	c.start()
	return c
}

// newCluster starts nothing, so that the nodes can be adjusted first.
func newCluster(t *testing.T, size int, flags ...string) *cluster {
	c := &cluster{t: t}
	for range size {
		c.nodes = append(c.nodes, newProcess(t, flags...))
	}
	for _, node := range c.nodes {
		node.flags = append(node.flags, "--join", strings.Join(c.endpoints(), ","))
	}
	return c
}

// start starts the nodes, founds the cluster and waits until it is healthy.
func (c *cluster) start() {
	c.t.Helper()
	for _, node := range c.nodes {
		node.start()
	}
	eventually(c.t, "all nodes listen", func() bool {
		return !slices.ContainsFunc(c.nodes, func(node *process) bool {
			if !node.running() {
				c.t.Fatalf("%s exited", node.address)
			}
			return !strings.Contains(node.log(), "listening")
		})
	})
	c.ok("init")
	c.awaitHealthy()
}

func (c *cluster) endpoints() []string {
	var addresses []string
	for _, node := range c.nodes {
		addresses = append(addresses, node.address)
	}
	return addresses
}

// awaitHealthy waits until the cluster is healthy and every running node is live.
func (c *cluster) awaitHealthy() {
	c.t.Helper()
	var last outcome
	defer func() {
		if c.t.Failed() {
			c.t.Logf("the last status: %s%s", last.stdout, last.stderr)
		}
	}()
	eventually(c.t, "the cluster is healthy", func() bool {
		type listed struct{ Address, State string }
		var status struct {
			Healthy bool
			Nodes   []listed
		}
		last = c.kvctl("status", "-o", "json")
		return json.Unmarshal([]byte(last.stdout), &status) == nil && status.Healthy &&
			!slices.ContainsFunc(c.nodes, func(node *process) bool {
				return node.running() && !slices.Contains(status.Nodes, listed{node.address, "live"})
			})
	})
}

// dial returns a Go client, which is closed when the test ends.
func (c *cluster) dial(options ...client.Option) *client.Client {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	connected, err := client.Dial(ctx, c.endpoints(), options...)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = connected.Close() })
	return connected
}

// outcome is how a run of kvctl ended.
type outcome struct {
	stdout, stderr string
	code           int
}

// command prepares a kvctl for this cluster. Flags among args override the harness's own.
func (c *cluster) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.t.Context(), cmp.Or(c.kvctlPath, kvctlPath), slices.Concat(c.kvctlFlags, []string{"--timeout=1m"}, args)...)
	cmd.Env = slices.Concat(os.Environ(), []string{"HEATSINK_ENDPOINTS=" + strings.Join(c.endpoints(), ",")}, c.kvctlEnv)
	return cmd
}

// kvctl runs one command, which may fail.
func (c *cluster) kvctl(args ...string) outcome {
	c.t.Helper()
	return c.kvctlReading(nil, args...)
}

// kvctlReading is kvctl with standard input.
func (c *cluster) kvctlReading(stdin io.Reader, args ...string) outcome {
	c.t.Helper()
	var stdout, stderr strings.Builder
	cmd := c.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		c.t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// ok runs a command that must succeed, and returns its output.
func (c *cluster) ok(args ...string) string {
	c.t.Helper()
	ran := c.kvctl(args...)
	if ran.code != 0 {
		c.t.Fatalf("kvctl %s exited with %d: %s%s", strings.Join(args, " "), ran.code, ran.stdout, ran.stderr)
	}
	return ran.stdout
}

// decode runs a command that must succeed with -o json.
func decode[T any](c *cluster, args ...string) (value T) {
	c.t.Helper()
	printed := c.ok(append([]string{"--output=json"}, args...)...)
	if err := json.Unmarshal([]byte(printed), &value); err != nil {
		c.t.Fatalf("kvctl %s: %v in %s", strings.Join(args, " "), err, printed)
	}
	return value
}
