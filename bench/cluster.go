package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/wire"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const adminTimeout = 20 * time.Second

// buildKvd builds in the product's own module, so with its own dependencies.
func buildKvd(ctx context.Context, dir string) (string, error) {
	progressf("building kvd")
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/heatsink-kv/heatsink").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout (run this as `go -C bench run .`, or give --kvd): %w", err)
	}
	kvd := filepath.Join(dir, "kvd")
	build := exec.CommandContext(ctx, "go", "build", "-C", strings.TrimSpace(string(root)), "-o", kvd, "./cmd/kvd")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build kvd: %w\n%s", err, output)
	}
	return kvd, nil
}

// cluster is a set of kvd processes, each in its cgroup.
type cluster struct {
	nodes []*process
	conn  *grpc.ClientConn
	admin pb.AdminClient
}

type process struct {
	address, logPath string
	cmd              *exec.Cmd
	exited           chan struct{}
}

// startCluster founds a cluster in dir, or restarts the one that is there.
func (l *lab) startCluster(dir string, nodes int) (*cluster, error) {
	address := func(offset int) string { return "127.0.0.1:" + strconv.Itoa(l.options.basePort+offset) }
	conn, err := dialNode(address(0))
	if err != nil {
		return nil, err
	}
	c := &cluster{conn: conn, admin: pb.NewAdminClient(conn)}
	for i := range nodes {
		name := "node-" + strconv.Itoa(i)
		args := []string{"--data-dir", filepath.Join(dir, name), "--listen", address(2 * i), "--http", address(2*i + 1), "--memory", fmt.Sprintf("%dMiB", l.options.memoryMiB)}
		if i > 0 {
			args = append(args, "--join", address(0))
		}
		p := &process{address: address(2 * i), logPath: filepath.Join(l.dir, name+".log")}
		err := p.start(l.options.kvd, args)
		if err == nil {
			c.nodes = append(c.nodes, p)
			err = l.caps.admit(i, p.cmd.Process.Pid)
		}
		if err != nil {
			return nil, errors.Join(err, c.stop())
		}
	}
	return c, nil
}

func dialNode(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient(wire.Target(address), wire.DialOptions()...)
}

func (p *process) start(kvd string, args []string) error {
	log, err := os.Create(p.logPath)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // the child has its own
	p.cmd, p.exited = exec.Command(kvd, args...), make(chan struct{})
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = log, log, dieWithParent()
	// What Go would choose, had the node started inside its cap. The user's wins.
	p.cmd.Env = append([]string{"GOMAXPROCS=2"}, os.Environ()...)
	if err := p.cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = p.cmd.Wait() // its log says why
		close(p.exited)
	}()
	return nil
}

func (c *cluster) addresses() []string {
	var addresses []string
	for _, p := range c.nodes {
		addresses = append(addresses, p.address)
	}
	return addresses
}

// stop kills the nodes, which is quicker than asking and loses nothing.
func (c *cluster) stop() error {
	for _, p := range c.nodes {
		_ = p.cmd.Process.Kill() // fails only if it has exited
	}
	for _, p := range c.nodes {
		<-p.exited
	}
	return c.conn.Close()
}

// casualty returns the last words of a node that has exited, if one has.
func (c *cluster) casualty() error {
	const lastBytes = 4000
	for _, p := range c.nodes {
		select {
		case <-p.exited:
			log, _ := os.ReadFile(p.logPath)
			return fmt.Errorf("the node at %s exited:\n%s", p.address, log[max(0, len(log)-lastBytes):])
		default:
		}
	}
	return nil
}

// explain puts a node's death, which is the likely cause, in place of err.
func (c *cluster) explain(err error) error {
	if death := c.casualty(); death != nil {
		return death
	}
	return err
}

// await waits until all nodes are up, healthy and idle, and nothing else is amiss.
func (c *cluster) await(ctx context.Context, amiss func(*pb.StatusResponse) string) error {
	ctx, cancel := context.WithTimeout(ctx, layoutTimeout)
	defer cancel()
	for {
		var why string
		switch s, err := c.admin.Status(ctx, &pb.StatusRequest{}); {
		case err != nil:
			why = err.Error()
		case len(s.Nodes) != len(c.nodes):
			why = fmt.Sprintf("%d of %d nodes have joined", len(s.Nodes), len(c.nodes))
		case !s.Healthy || len(s.Steps) > 0:
			why = "still at work: " + strings.Join(append(s.Problems, s.Steps...), "; ")
		default:
			why = amiss(s)
		}
		if err := c.casualty(); err != nil || why == "" {
			return err
		}
		if sleep(ctx, quickPoll) != nil {
			return fmt.Errorf("the cluster was not ready within %s: %s", layoutTimeout, why)
		}
	}
}

func (c *cluster) set(ctx context.Context, name, value string) error {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	_, err := c.admin.SetSetting(ctx, &pb.SetSettingRequest{Name: name, Value: value})
	return err
}
