package integration

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// startAdaptive starts a cluster to which a light load is heat, with all its remedies.
func startAdaptive(t *testing.T, nodes int, opts ...testcluster.Option) cluster {
	t.Helper()
	t.Parallel()
	return cluster{testcluster.Start(t, nodes, append(opts, testcluster.Setting("hot-floor", "50"))...), t}
}

// in returns the same cluster for a subtest.
func (c cluster) in(t *testing.T) cluster { return cluster{c.Cluster, t} }

// alongside starts a subtest that mostly waits, and so needs no turn among the parallel ones.
func alongside(t *testing.T, running *sync.WaitGroup, name string, test func(*testing.T)) {
	running.Go(func() { t.Run(name, test) })
}

func (c cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// insist repeats an operator's command, which a step of the controller may be in the way of.
func (c cluster) insist(what string, command func(context.Context, pb.AdminClient) error) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), testcluster.Timeout)
	defer cancel()
	for err := command(ctx, c.Admin()); err != nil; err = command(ctx, c.Admin()) {
		if time.Sleep(50 * time.Millisecond); ctx.Err() != nil {
			c.t.Fatalf("%s: %v", what, err)
		}
	}
}

const stripes = 4

func (c cluster) salt(tenant, key string) {
	c.t.Helper()
	c.insist("salt "+key, func(ctx context.Context, admin pb.AdminClient) error {
		_, err := admin.SaltKey(ctx, &pb.SaltKeyRequest{Tenant: tenant, Key: []byte(key), Stripes: stripes})
		return err
	})
}

// unsalt reports whether the key was salted.
func (c cluster) unsalt(tenant, key string) (was bool) {
	c.t.Helper()
	c.insist("unsalt "+key, func(ctx context.Context, admin pb.AdminClient) error {
		reply, err := admin.UnsaltKey(ctx, &pb.UnsaltKeyRequest{Tenant: tenant, Key: []byte(key)})
		was = reply.GetWasSalted()
		return err
	})
	return was
}

func (c cluster) splitLane(tenant string, lane keyspace.Lane, key string) {
	c.t.Helper()
	c.insist("split at "+key, func(ctx context.Context, admin pb.AdminClient) error {
		return testcluster.Finish(admin.SplitPartition(ctx, &pb.SplitPartitionRequest{Tenant: tenant, Lane: uint32(lane), Key: []byte(key)}))
	})
}

const lanes = 6

func (c cluster) createHashed(tenant, shardBy string) {
	c.t.Helper()
	c.insist("create "+tenant, func(ctx context.Context, admin pb.AdminClient) error {
		_, err := admin.CreateTenant(ctx, &pb.CreateTenantRequest{Tenant: tenant, Layout: pb.CreateTenantRequest_LAYOUT_HASH, ShardBy: []byte(shardBy), Lanes: lanes})
		return err
	})
}

// spans returns a tenant's, each once.
func (c cluster) spans(tenant string) (spans []*pb.SpanStatus) {
	for _, p := range c.Partitions() {
		for _, span := range p.GetSpans() {
			if span.GetTenant() == tenant {
				spans = append(spans, span)
			}
		}
	}
	return slices.CompactFunc(spans, func(a, b *pb.SpanStatus) bool { return a.GetText() == b.GetText() })
}

// bucket inserts keys, numbered from 0, until the cluster has bucketed them.
func (c cluster) bucket(tenant string, insert func(n int)) *pb.SpanStatus {
	c.t.Helper()
	inserted := 0
	c.Eventually("the sequence is bucketed", func() bool {
		for range 20 {
			insert(inserted)
			inserted++
		}
		return len(c.spans(tenant)) > 0
	})
	return c.spans(tenant)[0]
}

// writeShares returns each node's part of the writes, as their leader.
func (c cluster) writeShares() []float64 {
	shares, total := make([]float64, c.Size()), 1e-9
	for _, p := range c.Partitions() {
		if leader := c.index(p.GetLeader()); leader >= 0 {
			shares[leader] += p.GetWritesPerS()
			total += p.GetWritesPerS()
		}
	}
	for i := range shares {
		shares[i] /= total
	}
	return shares
}

// awaitSpreadWrites waits until no node leads much more than half of the writes.
func (c cluster) awaitSpreadWrites() {
	c.t.Helper()
	c.Eventually("the writes are spread", func() bool {
		busiest := slices.Max(c.writeShares())
		return busiest > 0 && busiest < 0.65
	})
}

func (c cluster) get(tenant client.Tenant, key string) client.Item {
	c.t.Helper()
	item, err := tenant.Get(c.t.Context(), key)
	c.must(err)
	return item
}

func (c cluster) wantCount(tenant client.Tenant, key string, want int64) {
	c.t.Helper()
	if got := string(c.get(tenant, key).Value); got != strconv.FormatInt(want, 10) {
		c.t.Fatalf("%s is %s; want %d", key, got, want)
	}
}

func (c cluster) scan(tenant client.Tenant, options ...client.ScanOption) (items []client.Item) {
	c.t.Helper()
	for item, err := range tenant.Scan(c.t.Context(), options...) {
		c.must(err)
		items = append(items, item)
	}
	return items
}
