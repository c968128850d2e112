package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestManyWritersOfRisingKeys(t *testing.T) {
	c := startAdaptive(t, 4)
	tenant := c.Client().Tenant("default")
	var clock atomic.Int64
	clock.Store(1_700_000_000_000)
	var mu sync.Mutex
	var acknowledged []string
	stop := c.Repeat(32, 40*time.Millisecond, func(ctx context.Context, writer, round int) error {
		key := fmt.Sprintf("events/%d-%d-%d", clock.Add(10)-rand.Int64N(200), writer, round)
		_, err := tenant.Put(ctx, key, nil)
		mu.Lock()
		defer mu.Unlock()
		acknowledged = append(acknowledged, key)
		return err
	})
	// wantWhole returns the number of keys that it had to find.
	wantWhole := func(options ...client.ScanOption) int {
		mu.Lock()
		before := slices.Clone(acknowledged)
		mu.Unlock()
		var keys []string
		for _, item := range c.scan(tenant, append(options, client.KeysOnly())...) {
			keys = append(keys, item.Key)
		}
		if len(options) > 0 {
			slices.Reverse(keys)
		}
		if !slices.IsSorted(keys) || len(slices.Compact(slices.Clone(keys))) != len(keys) {
			t.Fatalf("a scan is out of order, or has a key twice: %q", keys)
		}
		for _, key := range before {
			if _, found := slices.BinarySearch(keys, key); !found {
				t.Fatalf("a scan lacks %s", key)
			}
		}
		return len(before)
	}
	c.Eventually("the keys are bucketed", func() bool {
		wantWhole()
		time.Sleep(400 * time.Millisecond) // or the scans would be the heat
		return len(c.spans("default")) > 0
	})
	c.awaitSpreadWrites()

	clock.Add(100_000_000_000) // three years on
	goal := wantWhole() + 1000
	c.Eventually("the writers go on", func() bool { time.Sleep(400 * time.Millisecond); return wantWhole(client.Reverse()) > goal })
	c.awaitSpreadWrites()
	stop()
	if want, got := wantWhole(), len(c.scan(tenant)); got != want {
		t.Errorf("%d keys were written, and a scan has %d", want, got)
	}
	spans := c.spans("default")
	if partitions := len(c.Partitions()); len(spans) != 1 || partitions > int(spans[0].GetLanes())+2 {
		t.Errorf("one sequence has led to %d partitions and the spans %v", partitions, spans)
	}
}

func TestKeysThatHashIntoOneLaneAreCuredBySplittingIt(t *testing.T) {
	const crowded = 3
	c := startAdaptive(t, 4)
	c.createHashed("unlucky", "")
	var keys []string
	for n, span := 0, (keyspace.Span{Lanes: lanes}); len(keys) < 200; n++ {
		if key := fmt.Sprintf("user/%05d", n); span.Lane([]byte(key)) == crowded {
			keys = append(keys, key)
		}
	}
	kv, tap := c.tappedClient()
	tenant := kv.Tenant("unlucky")
	var written atomic.Int64
	used := tap.during(func() {
		stop := c.Repeat(8, 10*time.Millisecond, func(ctx context.Context, _, _ int) error {
			written.Add(1)
			return tenant.Add(ctx, keys[rand.IntN(len(keys))], 1)
		})
		c.awaitSpreadWrites()
		stop()
	})
	// A first attempt may go to lane 0, and learn the layout there.
	if used = slices.DeleteFunc(slices.Compact(used), func(lane uint32) bool { return lane == 0 }); !slices.Equal(used, []uint32{crowded}) {
		t.Errorf("the keys went to lanes %v", used)
	}
	if !slices.ContainsFunc(c.Partitions(), func(p *pb.PartitionStatus) bool {
		return p.GetStart().GetLane() == crowded && len(p.GetStart().GetKey()) > 0
	}) {
		t.Errorf("no partition begins inside the lane: %v", c.Partitions())
	}
	var total int64
	for _, item := range c.scan(tenant) {
		var count int64
		_, err := fmt.Sscan(string(item.Value), &count)
		c.must(err)
		total += count
	}
	if total != written.Load() {
		t.Errorf("%d Adds come to %d", written.Load(), total)
	}
}

func TestColdKeysPayNothingForHotOnes(t *testing.T) {
	c := startAdaptive(t, 4)
	k := c.newCounter("a/salted")
	put := func(tenant client.Tenant, key string) {
		_, err := tenant.Put(t.Context(), key, []byte("1"))
		c.must(err)
	}
	for _, key := range []string{"a/cold", "m/cold", "z/cold"} {
		put(k.tenant, key)
	}
	var newest string
	insert := func(n int) { newest = fmt.Sprintf("log/%08d", n); put(k.tenant, newest) }
	span := c.bucket("default", insert)
	insert(90_000_000)
	k.stripe()
	c.Set("adaptive", "off")
	c.createHashed("sharded", "/")
	kv, tap := c.tappedClient()
	tenant, sharded := kv.Tenant("default"), kv.Tenant("sharded")
	put(sharded, "ann/name")
	c.WaitHealthy()

	get := func(tenant client.Tenant, key string) func() { return func() { c.get(tenant, key) } }
	scan := func(tenant client.Tenant, options ...client.ScanOption) func() {
		return func() {
			if len(c.scan(tenant, options...)) == 0 {
				t.Error("a scan found nothing")
			}
		}
	}
	laneOf := func(span keyspace.Span, key string) []uint32 { return []uint32{uint32(span.Lane([]byte(key)))} }
	run := func(first, count uint32) (all []uint32) {
		for i := range count {
			all = append(all, first+i)
		}
		return all
	}
	home := []uint32{0}
	homeAndStripes := append(home, run(uint32(keyspace.FirstStripe), stripes)...)
	for _, test := range []struct {
		name string
		call func()
		want []uint32 // the lane of each lookup
	}{
		{"a read beside a salted key", get(tenant, "a/cold"), home},
		{"a read beside a span", get(tenant, "m/cold"), home},
		{"a read of a key from before the span", get(tenant, "log/00000000"), home},
		{"a read in the span", get(tenant, newest), laneOf(keyspace.Span{Lanes: int(span.GetLanes())}, newest)},
		{"a scan up to the span", scan(tenant, client.Start("log/00000000"), client.End("log/00000001")), home},
		{"a scan that meets its limit before the span", scan(tenant, client.Start("log/"), client.Limit(1)), home},
		{"a scan after the span", scan(tenant, client.Prefix("m/")), home},
		{"a scan back towards the span", scan(tenant, client.Prefix("z/"), client.Reverse()), home},
		{"a scan of one entity", scan(sharded, client.Prefix("ann/")), laneOf(keyspace.Span{Lanes: lanes, ShardBy: "/"}, "ann/")},
		// These do pay, which shows that the tap would see it.
		{"a read of the salted key", get(tenant, k.key), homeAndStripes},
		{"a scan in the span", scan(tenant, client.Prefix("log/9")), run(1, span.GetLanes())},
	} {
		test.call() // the client learns of leaders and spans once
		// The stripes may still be being dealt out, which no setting holds back. That can make
		// a call repeat an attempt for a while, but never look anywhere else.
		c.Eventually(test.name+" repeats no attempt", func() bool {
			got, repeats := tap.lookups(test.call)
			if !slices.Equal(got, test.want) {
				t.Fatalf("%s looks in lanes %v; want %v", test.name, got, test.want)
			}
			return repeats == 0
		})
	}

	tap.refuseNext(uint32(keyspace.FirstStripe) + 1)
	if got, repeats := tap.lookups(get(tenant, k.key)); repeats == 0 || !slices.Equal(got, homeAndStripes) {
		t.Errorf("with a stripe between leaders, a read looks in lanes %v with %d repeats; want %v with some", got, repeats, homeAndStripes)
	}
}
