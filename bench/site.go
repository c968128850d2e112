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

	"github.com/spf13/cobra"
)

const productModule = "github.com/heatsink-kv/heatsink"

// site is the directory, ports and programs with which a command starts its servers.
type site struct {
	dir string
	// kvd is the build that is measured, and against the one that it is compared with, if any.
	kvd, against string
	basePort     int
	memoryMiB    int64
	// delayed puts a relay before each node of a cluster.
	delayed bool
	// resp has the nodes serve the Redis protocol, on the ports that relays would take.
	resp bool
	caps *caps // or nil
}

func (s *site) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.IntVar(&s.basePort, "base-port", 17400, "servers listen on up to 48 ports from this one")
	flags.Int64Var(&s.memoryMiB, "memory", 768, "each node's budget, in MiB")
	flags.StringVar(&s.kvd, "kvd", "", "the kvd to measure (default: built from this checkout)")
}

// use calls work with a new directory, which is then removed.
func (s *site) use(ctx context.Context, work func() error) (err error) {
	if s.memoryMiB <= 0 {
		return errors.New("--memory must be above zero")
	}
	if s.dir, err = os.MkdirTemp("", "heatsink-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.dir)) }()
	if s.kvd == "" {
		if s.kvd, err = s.build(ctx, "kvd", ".", "./cmd/kvd"); err != nil {
			return err
		}
	}
	if err = work(); ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

// build makes a program in one of the checkout's modules, so with that one's dependencies.
func (s *site) build(ctx context.Context, name, module, pkg string) (string, error) {
	progressf("building %s", name)
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", productModule).Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout (run this as `go -C bench run .`, or give --%s): %w", name, err)
	}
	program := filepath.Join(s.dir, name+".bin")
	build := exec.CommandContext(ctx, "go", "build", "-C", filepath.Join(strings.TrimSpace(string(root)), module), "-o", program, pkg)
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, output)
	}
	return program, nil
}

// program returns the kvd of one of the two builds.
func (s *site) program(kind store) string {
	if kind == otherBuild {
		return s.against
	}
	return s.kvd
}

func (s *site) address(offset int) string { return "127.0.0.1:" + strconv.Itoa(s.basePort+offset) }

// beside returns a site for servers that run at the same time as this one's.
func (s *site) beside(n int) *site {
	const portsEach = 12
	other := *s
	other.basePort += n * portsEach
	return &other
}

// launch starts a server and adds it to started. If there are caps, the server goes into its own
// cgroup. If launch fails, it kills all of started.
func (s *site) launch(started *servers, address, program string, args ...string) error {
	p := &process{address: address, logPath: filepath.Join(s.dir, strings.ReplaceAll(address, ":", "-")+".log")}
	err := p.start(program, args, s.caps != nil)
	if err == nil {
		if *started = append(*started, p); s.caps != nil {
			err = s.caps.admit(len(*started)-1, p.cmd.Process.Pid)
		}
	}
	if err != nil {
		started.kill()
	}
	return err
}
