// Package chaos tries to prove Heatsink's promises wrong. Run starts a cluster of
// kvd processes on loopback, sends it traffic while faults from a seeded plan hit
// it, and saves what happened; Check judges a saved run, and RunSeries makes a run for
// each of many seeds.
//
// A seed fixes the plan, not the timing, so a failure may take several runs to come
// again. Run never touches a cluster that it did not start.
package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/chaos/internal/plan"
	"github.com/heatsink-kv/heatsink/chaos/internal/process"
	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
	"github.com/heatsink-kv/heatsink/chaos/internal/run"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

const (
	minNodes, maxNodes = 3, 9
	// The history is kept in memory until the run ends.
	minDuration, maxDuration = 5 * time.Second, 30 * time.Minute
	// grace is how far a run may exceed its duration, so that faults which are late can still fire.
	grace = 20 * time.Second
)

// ErrInvalid is wrapped by the errors that the caller's input is to blame for.
var ErrInvalid = errors.New("invalid")

// Options describe a run.
type Options struct {
	Seed uint64
	// Duration is how long traffic and faults last: from 5 seconds to 30 minutes.
	Duration time.Duration
	// Nodes is from 3 to 9. Replicas can move only if there are more nodes than replicas.
	Nodes int
	// Replicas is the cluster's setting replicas: 3, which is also what 0 means, or 5. A run with 5 needs
	// as many nodes. It adds faults that take two nodes at once, and changes the setting to 3 and back.
	Replicas int
	// Faults are some of Faults(). None means all that fit into the run.
	Faults []string
	// Kvd is the path of the program to test. Empty means the one beside this program,
	// else the one on PATH, else one built from the checkout around the working directory.
	Kvd string
	// Dir is where the run is saved. It must be new or empty; "" makes a temporary one.
	Dir string
	// Progress, if set, gets a line for each thing that happens, from any goroutine.
	Progress func(line string)
}

// Faults lists the names of the faults.
func Faults() []string { return slicex.Texts[string](plan.Names()) }

// Run makes one run, saves it and judges it. An error means that no run took place;
// one that ctx cuts short is judged as far as it got, and cannot pass.
func Run(ctx context.Context, options Options) (*Result, error) {
	options, plans, discard, err := prepare(ctx, options, []uint64{options.Seed})
	if err != nil {
		return nil, err
	}
	defer discard()
	if options.Dir, err = makeDir(options.Dir, fmt.Sprintf("heatsink-chaos-%d-", options.Seed)); err != nil {
		return nil, err
	}
	return execute(ctx, options, plans[0])
}

// prepare checks the options, fills in Kvd and Progress, and makes a plan for each seed.
// The caller calls discard once it has no more use for that kvd.
func prepare(ctx context.Context, options Options, seeds []uint64) (_ Options, plans []plan.Plan, discard func(), err error) {
	if options.Progress == nil {
		options.Progress = func(string) {}
	}
	spec, err := options.spec()
	if err != nil {
		return options, nil, nil, fmt.Errorf("%w options: %w", ErrInvalid, err)
	}
	if options.Kvd, discard, err = findKvd(ctx, options); err != nil {
		return options, nil, nil, err
	}
	spec.Points, err = process.CrashPoints(ctx, options.Kvd)
	plans = make([]plan.Plan, len(seeds))
	for i := 0; i < len(seeds) && err == nil; i++ {
		spec.Seed = seeds[i]
		plans[i], err = plan.Make(spec)
	}
	if err != nil {
		discard()
		return options, nil, nil, fmt.Errorf("%w options: %w", ErrInvalid, err)
	}
	return options, plans, discard, nil
}

func (o Options) spec() (plan.Spec, error) {
	spec := plan.Spec{Duration: o.Duration, Nodes: o.Nodes, Replicas: o.Replicas, Only: slicex.Texts[plan.Name](o.Faults)}
	switch {
	case !process.Supported:
		return spec, errors.New("a chaos run needs a Unix system")
	case o.Nodes < minNodes || o.Nodes > maxNodes:
		return spec, fmt.Errorf("nodes is %d; it must be %d to %d", o.Nodes, minNodes, maxNodes)
	case o.Replicas != 0 && o.Replicas != plan.FewReplicas && o.Replicas != plan.ManyReplicas:
		return spec, fmt.Errorf("replicas is %d; it must be %d or %d", o.Replicas, plan.FewReplicas, plan.ManyReplicas)
	case o.Nodes < o.Replicas:
		return spec, fmt.Errorf("nodes is %d; %d replicas need at least as many", o.Nodes, o.Replicas)
	case o.Duration < minDuration || o.Duration > maxDuration:
		return spec, fmt.Errorf("duration is %s; it must be %s to %s", o.Duration, minDuration, maxDuration)
	}
	return spec, nil
}

// makeDir creates the run's directory. It must be empty, because a run deletes data directories in
// it. If dir is "", makeDir creates a temporary one whose name begins with prefix.
func makeDir(dir, prefix string) (string, error) {
	if dir == "" {
		return os.MkdirTemp("", prefix)
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", fmt.Errorf("%w directory: %w", ErrInvalid, err)
	}
	entries, err := os.ReadDir(dir)
	if err == nil && len(entries) > 0 {
		err = fmt.Errorf("%w directory: %q is not empty", ErrInvalid, dir)
	}
	return dir, err
}

func execute(ctx context.Context, options Options, schedule plan.Plan) (*Result, error) {
	options.Progress(fmt.Sprintf("seed %d: %d nodes for %s, saving to %q", options.Seed, options.Nodes, options.Duration, options.Dir))
	network, err := proxy.Listen()
	if err != nil {
		return nil, err
	}
	defer network.Close()
	machines, err := process.New(options.Kvd, options.Dir, network.Address(), options.Nodes)
	if err != nil {
		return nil, err
	}
	record, err := func() (*history.Record, error) {
		defer machines.Close()
		return run.Run(ctx, run.Config{
			Seed: options.Seed, Plan: schedule, Replicas: options.Replicas, Duration: options.Duration, Grace: grace,
			Machines: machines, Network: network, Progress: options.Progress,
		})
	}()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w; the nodes' logs are in %q", cmp.Or(ctx.Err(), err), options.Dir), machines.RemoveData())
	}
	if err := record.Save(options.Dir); err != nil {
		return nil, err
	}
	// The run is judged from its saved files, so that a later Check gives the same verdict.
	result, err := Check(options.Dir)
	if err == nil && result.Verdict != Fail {
		err = machines.RemoveData()
	}
	return result, err
}

const module = "github.com/heatsink-kv/heatsink"

// findKvd returns the program to test, and a function that deletes it if it had to
// be built.
func findKvd(ctx context.Context, options Options) (path string, discard func(), err error) {
	keep := func() {}
	if options.Kvd != "" {
		return options.Kvd, keep, nil
	}
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), "kvd")); err == nil {
			return path, keep, nil
		}
	}
	if path, err := exec.LookPath("kvd"); err == nil {
		return path, keep, nil
	}
	if out, err := exec.CommandContext(ctx, "go", "list", "-m").Output(); err != nil || strings.TrimSpace(string(out)) != module {
		return "", nil, fmt.Errorf("%w options: there is no kvd beside this program or on PATH; install it, or give its path", ErrInvalid)
	}
	dir, err := os.MkdirTemp("", "heatsink-kvd-")
	if err != nil {
		return "", nil, err
	}
	discard = func() { _ = os.RemoveAll(dir) }
	options.Progress("building kvd from this checkout")
	path = filepath.Join(dir, "kvd")
	if out, err := exec.CommandContext(ctx, "go", "build", "-o", path, module+"/cmd/kvd").CombinedOutput(); err != nil {
		discard()
		return "", nil, fmt.Errorf("build kvd: %w\n%s", err, out)
	}
	return path, discard, nil
}
