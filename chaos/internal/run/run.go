// Package run carries out a plan of faults against a cluster under traffic, heals
// the cluster, and returns the record. It judges nothing.
package run

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/chaos/internal/plan"
	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
	"github.com/heatsink-kv/heatsink/chaos/internal/traffic"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// waitTimeout bounds each of the waits before and after the faults.
const waitTimeout = 30 * time.Second

// smallThresholds make a light load cause splits, merges, snapshots, truncation
// and remedies all the time.
var smallThresholds = map[string]string{
	"hot-floor":  "50",
	"salt-floor": "20",
	"cool-down":  "2s",
	"dead-after": "4s",
	"split-size": "256KiB",
	// Lanes and stripes add many small partitions, which a drain must move in the gaps between
	// faults.
	"max-copies": "8",
	"log-limit":  "32KiB",
}

// Config describes a run.
type Config struct {
	Seed uint64
	Plan plan.Plan
	// Replicas is the setting replicas. 0 means its default.
	Replicas int
	// Traffic lasts for Duration, and up to Grace longer while faults are overdue.
	Duration, Grace time.Duration
	// Slowdown divides the pace of the traffic. 0 means 1.
	Slowdown int
	// Machines are those of a new cluster that waits for its init.
	Machines Machines
	Network  *proxy.Network
	// Progress gets one line for each thing that happens, from any goroutine.
	Progress func(line string)
}

type runner struct {
	Config
	began   time.Time
	fleet   *fleet
	console *console
	watcher *watcher
	disks   *disks
	traffic *traffic.Traffic

	mu     sync.Mutex
	record history.Record
	// leaving holds the nodes that were drained or wiped, until they are removed.
	leaving []keyspace.NodeID
}

// Run returns an error if it could not get as far as the first fault. If ctx ends
// after that, it returns the record so far.
func Run(ctx context.Context, config Config) (*history.Record, error) {
	r := &runner{Config: config, disks: newDisks()}
	r.fleet = &fleet{machines: config.Machines, network: config.Network, holds: map[int]int{}, retired: map[int]bool{}}
	r.console = &console{fleet: r.fleet, conns: config.Network.Conns(consoleParty)}
	defer r.console.conns.Close()
	r.watcher = &watcher{console: r.console, disks: r.disks, actions: map[string]int{}, counters: map[nodeRun]*pb.NodeCounters{}}
	r.record = history.Record{Seed: config.Seed, Nodes: len(config.Machines.Addresses()), Duration: config.Duration, Limited: true}

	defer syncx.Background(ctx, r.fleet.keepRunning)()
	if err := r.formCluster(ctx); err != nil {
		return nil, err
	}
	defer r.traffic.Close()
	r.record.Workloads = r.traffic.Workloads()
	defer syncx.Background(ctx, r.watcher.watch)()

	r.began = time.Now()
	r.record.Began = r.began
	stopTraffic := syncx.Background(ctx, r.traffic.Run)
	r.runPlan(ctx)
	r.awaitRecovery(ctx, stopTraffic)
	if ctx.Err() != nil {
		r.record.Recovery = nil
		r.record.Troubles = append(r.record.Troubles, "the run was interrupted")
	}

	r.record.Calls, r.record.Watchers = r.traffic.Calls(), r.traffic.Watchers()
	r.record.Events, r.record.Actions = r.watcher.results()
	for _, exit := range slices.Concat(r.Machines.Exits(), r.disks.abandoned()) {
		r.record.Exits = append(r.record.Exits, history.Exit{At: exit.At.Sub(r.began), Node: Name(exit.Machine), Detail: exit.Detail})
	}
	slices.SortFunc(r.record.Faults, func(a, b history.Fault) int { return cmp.Compare(a.Planned, b.Planned) })
	return &r.record, nil
}

// formCluster makes a healthy cluster of the machines, and connects the traffic to it.
func (r *runner) formCluster(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	err := retry(ctx, func() error {
		_, err := pb.NewAdminClient(r.console.conn(0)).Init(ctx, &pb.InitRequest{})
		return unless(err, codes.AlreadyExists)
	})
	// Each step is tried until ctx ends, so once one has failed the others return at once.
	for _, name := range slices.Sorted(maps.Keys(smallThresholds)) {
		err = cmp.Or(err, r.set(ctx, name, smallThresholds[name]))
	}
	err = cmp.Or(err, r.resetReplicas(ctx))
	err = cmp.Or(err, retry(ctx, func() error { return r.prepareTenants(ctx) }))
	err = cmp.Or(err, retry(ctx, func() error { return r.atRest(ctx) }))
	var active version.Protocol
	err = cmp.Or(err, retry(ctx, func() (err error) { active, err = r.activeVersion(ctx); return err }))
	if err == nil {
		r.traffic, err = traffic.Connect(ctx, traffic.Config{
			Seed: r.Seed, Slowdown: r.Slowdown, Now: r.now, Addresses: r.fleet.addresses, Bucketed: r.watcher.bucketed, Network: r.Network,
			RESPAddresses: r.fleet.respNames, Active: active,
		})
	}
	if err == nil && r.Duration >= history.FullLength {
		if err = retry(ctx, func() error { return r.traffic.PutBallast(ctx) }); err != nil {
			r.traffic.Close()
		}
	}
	if err != nil {
		return fmt.Errorf("the cluster did not form: %w", err)
	}
	return nil
}

// activeVersion returns an error while the active version has yet to rise. It is 0 for a kvd that knows of
// no versions, which has no transactions, watches or Redis protocol either.
func (r *runner) activeVersion(ctx context.Context) (version.Protocol, error) {
	v, err := r.watcher.refresh(ctx)
	active := version.Protocol(v.status.GetActiveVersion())
	if active != 0 && active < version.Transactions {
		return 0, fmt.Errorf("the active version is still %d", active)
	}
	return active, err
}

// runPlan injects the planned faults. Meanwhile it acts as an operator, who keeps rearranging
// partitions, salting keys, setting limits and isolating tenants.
func (r *runner) runPlan(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, r.Duration+r.Grace)
	defer cancel()
	for _, operator := range []func(context.Context){r.rearrange, r.steerSplits, r.keepSalting, r.keepLimiting, r.keepIsolating, r.keepCaching} {
		defer syncx.Background(ctx, operator)()
	}
	var tracks sync.WaitGroup
	for _, track := range r.Plan {
		tracks.Go(func() {
			for _, fault := range track {
				syncx.Sleep(ctx, fault.At-r.now())
				r.inject(ctx, fault)
			}
		})
	}
	tracks.Wait()
	syncx.Sleep(ctx, r.Duration-r.now())
}

func (r *runner) now() time.Duration { return time.Since(r.began) }

func (r *runner) logf(format string, args ...any) {
	r.Progress(fmt.Sprintf("%5.1fs %6d calls  ", r.now().Seconds(), r.traffic.Count()) + fmt.Sprintf(format, args...))
}
