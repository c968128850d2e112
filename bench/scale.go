package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/testkit/sim"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// scaleRig is an uncappedRig with the sizes at which the targets are stated, unless flags change them.
type scaleRig struct {
	*uncappedRig
	replicas, nodes, partitions, tenants int
	kvctl                                string
}

var (
	idle         = side{name: "idle"}
	manyKeys     = side{name: "all keys", clients: 1, callers: peerCallers, withMemory: true}
	fewKeys      = side{name: "a tenth of the keys", clients: 1, callers: peerCallers, fewKeys: true}
	manyDetected = side{name: "10 million keys"}
	fewDetected  = side{name: "100,000 keys", fewKeys: true}
	planning     = side{name: "planning"}
	distant      = side{name: "20 ms between nodes", clients: 1, callers: 64, delayed: true}
	// The flags say how many "many" is.
	manyPartitions = side{name: "many partitions", clients: 1, callers: peerCallers, partitions: 300}
	onePartition   = side{name: "one partition", clients: 1, callers: peerCallers, partitions: 1}
	manyTenants    = side{name: "many tenants", tenants: 1000}
	tenTenants     = side{name: "ten tenants", tenants: 10}
)

func scaleIncidents(a *uncappedRig) []incident {
	ofKeys := func(target float64) []check {
		return []check{
			uncapped("throughput", "throughput ÷ that with a tenth of the keys", manyKeys, fewKeys, target),
			reading("memory", "peak memory ÷ budget", manyKeys, atMost, 1, func(t trial) float64 { return float64(t.memoryBytes) / float64(a.memoryMiB*mebibyte) }).ofWorstPair(),
		}
	}
	roundTrips := []check{reading("latency", "p50 ÷ the round trip between nodes", distant, atMost, 1.4, func(t trial) float64 { return t.p50Ms / 1000 / (2 * linkDelay).Seconds() })}
	return []incident{
		{name: "idle", checks: []check{
			reading("cpu", "percent of a core, on the busiest node", idle, atMost, 2, func(t trial) float64 { return 100 * t.cores }),
			reading("memory", "MiB resident, on the largest node", idle, atMost, 150, func(t trial) float64 { return float64(t.memoryBytes) / mebibyte }),
		}},
		{name: "get", workload: "get", checks: ofKeys(0.5)},
		{name: "put", workload: "put", checks: ofKeys(0.7), sharesStores: true},
		{name: "partitions", workload: "put", checks: []check{
			cost("cpu", "a put's CPU at many partitions ÷ at one", manyPartitions, onePartition, 3, func(t trial) float64 { return t.cpuMicros }),
		}},
		{name: "restore", checks: []check{cost("time", "restore --replace of the same keys in many tenants ÷ in ten", manyTenants, tenTenants, 1.5, secondsTaken)}},
		{name: "distant-put", workload: "put", checks: roundTrips},
		{name: "distant-get", workload: "get", checks: roundTrips},
		{name: "detector", checks: []check{
			// The heap is not measured to the byte.
			cost("memory", "memory with 100 times the keys and tenants ÷ before", manyDetected, fewDetected, 1.05, func(t trial) float64 { return float64(t.memoryBytes) }),
		}},
		{name: "planner", checks: []check{reading("pass", "seconds for one pass, simulated", planning, atMost, 1, secondsTaken)}},
	}
}

func scaleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scale [PART...]",
		Short: "Measure many replicas, keys, tenants and nodes, and distant nodes",
		Long: `Measure three uncapped nodes that idle with many replicas, that serve many keys or
many partitions, that restore many tenants, and that are 20 ms apart. Also measure
the detector's memory, and a planning pass over a simulated cluster. It needs Linux,
and for 10 million keys about 15 GB in the temporary directory.`,
		Example: "  go -C bench run . scale\n  go -C bench run . scale idle planner --pairs 1",
	}
	r := &scaleRig{uncappedRig: newUncappedRig(cmd)}
	cmd.Flags().IntVar(&r.keys, "keys", 10_000_000, "keys in the larger cluster of get and put; the other parts have at most 100,000")
	cmd.Flags().IntVar(&r.partitions, "partitions", manyPartitions.partitions, "partitions over which puts are spread")
	cmd.Flags().IntVar(&r.tenants, "tenants", manyTenants.tenants, "tenants that a restore replaces")
	cmd.Flags().StringVar(&r.kvctl, "kvctl", "", "the kvctl that restores (default: built from this checkout)")
	cmd.Flags().IntVar(&r.replicas, "replicas", 500, "replicas on each idle node")
	cmd.Flags().IntVar(&r.nodes, "nodes", 1000, "simulated nodes, with 100 partitions for each")
	return (&table{incidents: scaleIncidents(r.uncappedRig)}).command(cmd, r)
}

func (r *scaleRig) use(ctx context.Context, work func() error) error {
	if min(r.replicas, r.partitions, r.tenants) < 1 || r.nodes < peerNodes {
		return errors.New("--replicas, --partitions and --tenants must be at least 1, and --nodes at least 3")
	}
	return r.uncappedRig.use(ctx, work)
}

func (r *scaleRig) runTrial(ctx context.Context, in incident, s side) (trial, error) {
	if s == manyPartitions {
		s.partitions = r.partitions
	}
	if s.callers > 0 {
		return r.uncappedRig.runTrial(ctx, in, s)
	}
	r.latest = in.name
	if err := r.clear(); err != nil { // so that nothing else is at work
		return trial{}, err
	}
	switch s {
	case idle:
		t, err := r.idle(ctx, r.replicas)
		return t, errors.Join(err, r.clear())
	case manyTenants:
		return r.restore(ctx, r.tenants)
	case tenTenants:
		return r.restore(ctx, s.tenants)
	case manyDetected:
		return detectorMemory(10_000_000), nil
	case fewDetected:
		return detectorMemory(100_000), nil
	}
	return plan(r.nodes)
}

// idle cuts a new cluster into partitions, and watches it do nothing.
func (a *uncappedRig) idle(ctx context.Context, replicas int) (t trial, err error) {
	e, err := a.start(ctx, storeSpec{})
	if err != nil {
		return t, err
	}
	c := e.cluster
	t.detail = fmt.Sprintf("%d replicas", replicas)
	for i := 1; i < replicas; i++ {
		request := &pb.SplitPartitionRequest{Tenant: gapTenant, Key: fmt.Appendf(nil, "key/%08d", i)}
		if _, err := streams.Collect(c.admin.SplitPartition(ctx, request)); err != nil {
			return t, c.explain(err)
		}
	}
	if err := c.await(ctx, replicated); err != nil {
		return t, err
	}
	if !syncx.Sleep(ctx, a.warmUp) {
		return t, ctx.Err()
	}
	if t.cores, err = c.mostCores(ctx, a.measure); err != nil {
		return t, err
	}
	if t.memoryBytes, err = c.mostMemory(resident); err != nil {
		return t, err
	}
	status, err := c.status(ctx)
	if err == nil && int(status.Partitions) != replicas {
		t.failure = fmt.Sprintf("%d partitions were left", status.Partitions)
	}
	return t, err
}

// detectorMemory measures the memory of a detector that has seen ten million requests over the given
// number of keys. Each tenant has a hundred keys.
func detectorMemory(keys int) trial {
	const requests, perSecond, scatter = 10_000_000, 100_000, 7_368_787
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // pools are emptied in two
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, now := heap(), time.Now()
	detector := hotspot.NewDetector(1)
	for i := range requests {
		n := i * scatter % keys
		address := keyspace.Encode(keyspace.Tenant(fmt.Sprintf("bench-%06d", n/100)), 0, fmt.Appendf(nil, "key/%08d", n))
		now = now.Add(time.Second / perSecond)
		detector.Observe(now, hotspot.Request{Partition: keyspace.PartitionID(2 + n*startingPartitions/keys), Address: address, Kind: pb.Kind_KIND_PUT, Bytes: valueBytes, Count: 1, Caller: "bench"})
		if i%(perSecond/2) == 0 {
			detector.Report(now)
		}
	}
	held := heap() - before
	runtime.KeepAlive(detector)
	return trial{memoryBytes: held}
}

const partitionsPerNode = 100

// plan times the real planner on a cluster under load, while it has a hot range to share
// out, a node to drain and one to fill.
func plan(nodes int) (trial, error) {
	c := sim.New(sim.Config{Nodes: nodes, Partitions: partitionsPerNode * nodes, Zones: []string{"a", "b", "c"}})
	c.Load = []sim.Stream{
		{Rate: 10_000 * float64(nodes), Pick: sim.Uniform(0, sim.Keys), Writes: 0.2, Grain: 10},
		{Rate: 50_000, Pick: sim.Uniform(sim.Keys/3, sim.Keys/3+300), Grain: 10},
	}
	if _, err := c.Run(2 * time.Second); err != nil {
		return trial{}, err
	}
	c.AddNode()
	c.Node(1).Draining = true
	before := c.Costs()
	_, err := c.Run(2 * time.Second)
	after := c.Costs()
	detail := fmt.Sprintf("%d nodes and %d partitions", nodes, partitionsPerNode*nodes)
	return trial{detail: detail, took: (after.Planning - before.Planning) / time.Duration(max(1, after.Passes-before.Passes))}, err
}
