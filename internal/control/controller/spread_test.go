package controller_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func explain(t *testing.T, c *testcluster.Cluster, tenant, key string) *pb.ExplainResponse {
	explained, _ := c.Admin().Explain(t.Context(), &pb.ExplainRequest{Tenant: tenant, Key: []byte(key)})
	return explained
}

func distinctLeaders(partitions []*pb.PartitionStatus) int {
	leaders := map[uint64]bool{}
	for _, p := range partitions {
		leaders[p.GetLeader()] = true
	}
	delete(leaders, 0)
	return len(leaders)
}

func TestAHotCounterIsSaltedAndUnsaltedWithNoCommandGiven(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 4, testcluster.Setting("hot-floor", "10"), testcluster.Setting("salt-floor", "5"), testcluster.Setting("cool-down", "2s"))
	shop := c.Client().Tenant("shop")
	var added atomic.Int64
	stop := c.Repeat(8, 8*time.Millisecond, func(ctx context.Context, _, _ int) error {
		added.Add(1)
		return shop.Add(ctx, "likes", 1)
	})
	if event := c.AwaitEvent("funnel-writes", ""); event.GetDiagnosis() != "write-hot-counter" {
		t.Errorf("the event is %v", event)
	}
	c.AwaitEvent("salt", "4 stripes")
	c.Eventually("each node leads a stripe", func() bool { return distinctLeaders(explain(t, c, "shop", "likes").GetStripes()) == 4 })
	c.Eventually("hot shows one key, with its stripes", func() bool {
		hot, _ := c.Admin().Hot(t.Context(), &pb.HotRequest{})
		keys := hot.GetKeys()
		return len(keys) == 1 && keys[0].GetStripes() == 4 && keys[0].GetHeat().GetRemedy() == "salt"
	})
	stop()

	c.AwaitEvent("unsalt", "has not needed them")
	c.AwaitEvent("release", "straight to the leader")
	if item, err := shop.Get(t.Context(), "likes"); err != nil || string(item.Value) != strconv.FormatInt(added.Load(), 10) {
		t.Errorf("the counter is %s (%v), want %d", item.Value, err, added.Load())
	}
	c.Eventually("the stripes' partitions have merged", func() bool { return len(c.Partitions()) == 1 })
}

func TestAnOperatorsSaltStaysUntilACallNeedsTheExactValue(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3, testcluster.Setting("cool-down", "1s"))
	shop, ctx := c.Client().Tenant("shop"), t.Context()
	salt := func(key string, stripes uint32) (*pb.SaltKeyResponse, error) {
		return c.Admin().SaltKey(ctx, &pb.SaltKeyRequest{Tenant: "shop", Key: []byte(key), Stripes: stripes})
	}
	for key, value := range map[string]string{"likes": "7", "views": "0", "name": "melon"} {
		if _, err := shop.Put(ctx, key, []byte(value)); err != nil {
			t.Fatal(err)
		}
	}
	_, err := salt("name", 0)
	testcluster.WantCode(t, err, codes.FailedPrecondition, "cannot be salted")
	_, err = salt("likes", 129)
	testcluster.WantCode(t, err, codes.InvalidArgument, "2 to 128")
	for _, stripes := range []uint32{0, 9} {
		if salted, err := salt("likes", stripes); err != nil || salted.GetStripes() != 3 {
			t.Fatalf("asked for %d stripes: %v, %v", stripes, salted, err)
		}
	}
	c.Eventually("each node leads a stripe", func() bool { return distinctLeaders(explain(t, c, "shop", "likes").GetStripes()) == 3 })

	if _, err := salt("views", 2); err != nil {
		t.Fatal(err)
	}
	for _, want := range []bool{true, false} {
		if unsalted, err := c.Admin().UnsaltKey(ctx, &pb.UnsaltKeyRequest{Tenant: "shop", Key: []byte("views")}); err != nil || unsalted.GetWasSalted() != want {
			t.Fatalf("got %v, %v; want was_salted %t", unsalted, err, want)
		}
	}
	if salts := c.Partitions()[0].GetSalts(); len(salts) != 1 || string(salts[0].GetKey()) != "likes" || !salts[0].GetByOperator() {
		t.Errorf("the salts are %v", salts)
	}
	if value, err := shop.Increment(ctx, "likes", 1); err != nil || value != 8 {
		t.Fatalf("the counter is %d (%v), want 8", value, err)
	}
	c.AwaitEvent("unsalt", "exact value")

	// The next controller finds the counter resting, and has nothing new to tell. Its
	// maintenance loop has run by the time that it tells of a permission's end.
	c.Stop(c.Controller())
	c.Eventually("a new controller takes a command", func() bool {
		_, err := c.Admin().CacheKey(ctx, &pb.CacheKeyRequest{Key: []byte("k"), Staleness: durationpb.New(time.Second), Duration: durationpb.New(time.Second)})
		return err == nil
	})
	c.AwaitEvent("cache", "is over")
	if told := slices.DeleteFunc(c.Events(), func(e *pb.Event) bool { return e.GetAction() != "unsalt" || string(e.GetKey()) != "likes" }); len(told) != 1 {
		t.Errorf("the events are %v", told)
	}
}

func TestRisingKeysAreBucketedOnceAndTheirLanesSpread(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3, testcluster.Setting("hot-floor", "40"))
	feeds := c.Client().Tenant("feeds")
	var newest atomic.Pointer[string]
	stop := c.Repeat(8, 8*time.Millisecond, func(ctx context.Context, _, _ int) error {
		key, err := feeds.Append(ctx, "feed/7/", []byte("post"))
		newest.Store(&key)
		return err
	})
	if event := c.AwaitEvent("bucket", `"feed/7/"`); event.GetDiagnosis() != "sequential" {
		t.Errorf("the event is %v", event)
	}
	c.Eventually("each node leads a part of the lanes", func() bool {
		return distinctLeaders(slices.DeleteFunc(c.Partitions(), func(p *pb.PartitionStatus) bool { return p.GetWritesPerS() < 10 })) == 3
	})
	c.Eventually("hot shows the sequence with its remedy", func() bool {
		hot, _ := c.Admin().Hot(t.Context(), &pb.HotRequest{})
		return slices.ContainsFunc(hot.GetSequences(), func(s *pb.HotSequence) bool {
			return string(s.GetPrefix()) == "feed/7/" && s.GetHeat().GetRemedy() == "bucket" && s.GetSpan().GetLanes() == 6
		})
	})
	stop()
	explained := explain(t, c, "feeds", *newest.Load())
	if lane := explained.GetLane(); lane == 0 || explained.GetPartition().GetStart().GetLane() > lane || string(explained.GetSpan().GetEnd()) != "feed/70" {
		t.Errorf("the newest key is explained as %v", explained)
	}
	if !slices.ContainsFunc(explained.GetEvents(), func(e *pb.Event) bool { return e.GetAction() == "bucket" }) {
		t.Errorf("its events are %v", explained.GetEvents())
	}
	if spans := c.Partitions()[0].GetSpans(); len(spans) != 1 {
		t.Errorf("the spans are %v", spans)
	}
}

func TestRewritingExistingKeysInOrderMakesNoSpan(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3, testcluster.Setting("hot-floor", "40"))
	shop := c.Client().Tenant("shop")
	const keys, writers = 6000, 60
	var loading errgroup.Group
	for writer := range writers {
		loading.Go(func() (err error) {
			for i := writer; i < keys && err == nil; i += writers {
				_, err = shop.Put(t.Context(), fmt.Sprintf("item/%06d", i), nil, client.Bulk())
			}
			return err
		})
	}
	if err := loading.Wait(); err != nil {
		t.Fatal(err)
	}
	var next atomic.Int64
	c.Repeat(4, 16*time.Millisecond, func(ctx context.Context, _, _ int) error {
		_, err := shop.Put(ctx, fmt.Sprintf("item/%06d", next.Add(1)), []byte("new"))
		return err
	})
	c.AwaitEvent("give-up", "go over existing keys")
	for _, p := range c.Partitions() {
		if len(p.GetSpans()) > 0 {
			t.Errorf("the spans are %v", p.GetSpans())
		}
	}
}

func TestOnlyAnEmptyTenantIsGivenTheHashLayout(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	create := func(tenant, shardBy string, layout pb.CreateTenantRequest_Layout) (uint32, error) {
		created, err := c.Admin().CreateTenant(t.Context(), &pb.CreateTenantRequest{Tenant: tenant, Layout: layout, ShardBy: []byte(shardBy)})
		return created.GetLanes(), err
	}
	const hash, ordered = pb.CreateTenantRequest_LAYOUT_HASH, pb.CreateTenantRequest_LAYOUT_RANGE
	c.Split("carts", "m")
	c.Split("old", "m")
	for _, tenant := range []string{"old", "carts"} {
		if tenant == "carts" {
			if lanes, err := create(tenant, "/", hash); err != nil || lanes != 6 {
				t.Fatalf("got %d lanes, %v", lanes, err)
			}
		}
		if _, err := c.Client().Tenant(tenant).Put(t.Context(), "zoe/1", nil); err != nil {
			t.Fatal(err)
		}
	}
	if lanes, err := create("carts", "/", hash); err != nil || lanes != 6 {
		t.Errorf("a repeat got %d lanes, %v", lanes, err)
	}
	if a, b := explain(t, c, "carts", "ann/1"), explain(t, c, "carts", "ann/2"); a.GetLane() == 0 || a.GetLane() != b.GetLane() {
		t.Errorf("one entity's keys are in lanes %d and %d", a.GetLane(), b.GetLane())
	}
	if _, err := c.Admin().CacheKey(t.Context(), &pb.CacheKeyRequest{
		Tenant: "carts", Key: []byte("zoe/1"), Staleness: durationpb.New(time.Minute), Duration: durationpb.New(time.Hour),
	}); err != nil {
		t.Fatal(err)
	}
	c.Eventually("a cached key of a lane is served stale", func() bool {
		got, _ := pb.NewKVClient(c.Conn(0)).Get(t.Context(), &pb.GetRequest{Tenant: "carts", Key: []byte("zoe/1")})
		return got.GetAge().AsDuration() > 0
	})

	_, err := create("carts", "", hash)
	testcluster.WantCode(t, err, codes.FailedPrecondition, "cannot be changed")
	_, err = create("carts", "", ordered)
	testcluster.WantCode(t, err, codes.FailedPrecondition, "hash layout already")
	_, err = create("new", "/", ordered)
	testcluster.WantCode(t, err, codes.InvalidArgument, "hash layout only")
	_, err = create("new", strings.Repeat("/", 17), hash)
	testcluster.WantCode(t, err, codes.InvalidArgument, "at most 16")
	_, err = create("old", "", hash)
	testcluster.WantCode(t, err, codes.FailedPrecondition, "has keys already")
	if lane := explain(t, c, "old", "ann").GetLane(); lane != 0 {
		t.Errorf("the refusal left the tenant's empty half in lane %d", lane)
	}
}
