package integration

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestAWatchShowsWhatIsThereAndThenEveryKindOfChange(t *testing.T) {
	c := start(t, 3, testcluster.Setting("adaptive", "off"))
	shop := c.Client().Tenant("shop")
	c.putAll(shop, map[string]string{"fruit/melon": "ripe", "fruit/plum": "", "fruit0": "outside"})
	c.putAll(c.Client().Tenant("other"), map[string]string{"fruit/fig": "outside"})
	fruit := func() *pb.WatchRequest { return &pb.WatchRequest{Tenant: "shop", Prefix: []byte("fruit/")} }
	all := c.watch(0, fruit())
	one := c.watch(1, &pb.WatchRequest{Tenant: "shop", Key: []byte("fruit/melon")})
	keys := c.watch(0, &pb.WatchRequest{Tenant: "shop", Start: []byte("fruit/"), End: []byte("fruit/n"), KeysOnly: true})
	news := c.watch(2, &pb.WatchRequest{Tenant: "shop", ChangesOnly: true})
	all.want(map[string]string{"fruit/melon": "ripe", "fruit/plum": ""}, 0)
	one.want(map[string]string{"fruit/melon": "ripe"}, 0)
	keys.want(map[string]string{"fruit/melon": ""}, 0)
	news.want(map[string]string{}, 0)

	c.putAll(shop, map[string]string{"fruit/melon": "soft", "fruit/melons": "many"})
	c.remove(shop, "fruit/plum")
	all.await(map[string]string{"fruit/melon": "soft", "fruit/melons": "many"})
	one.await(map[string]string{"fruit/melon": "soft"})
	keys.await(map[string]string{"fruit/melon": "", "fruit/melons": ""})
	news.await(map[string]string{"fruit/melon": "soft", "fruit/melons": "many"})

	explained, err := c.Admin().Explain(t.Context(), &pb.ExplainRequest{Tenant: "shop", Key: []byte("fruit/melons")})
	if c.must(err); explained.GetWatchers().GetCount() != 3 {
		t.Errorf("explain gives the watchers %v; want 3", explained.GetWatchers())
	}

	_, err = shop.Expire(t.Context(), "fruit/melon", time.Hour)
	c.must(err)
	item, err := shop.Get(t.Context(), "fruit/melon")
	c.must(err)
	one.readUntil("the expiry was shown", func(r *pb.WatchResponse) bool {
		return len(r.Events) == 1 && r.Events[0].ExpireTime.AsTime().Equal(item.ExpireTime) && r.Events[0].Version == uint64(item.Version)
	})
	_, err = shop.Expire(t.Context(), "fruit/melon", time.Millisecond)
	c.must(err)
	one.await(map[string]string{})

	c.must(testcluster.Finish(c.Admin().DeleteTenant(t.Context(), &pb.DeleteTenantRequest{Tenant: "shop"})))
	all.await(map[string]string{})
	all.want(map[string]string{}, 0)

	for want, request := range map[string]*pb.WatchRequest{
		"cannot be combined": {Key: []byte("a"), Prefix: []byte("a")},
		"no key to watch":    {Start: []byte("a"), End: []byte("a")},
		"reserved":           {Tenant: "_system"},
		"damaged":            {Tenant: "shop", Prefix: []byte("fruit/"), Cursor: all.request.Cursor[1:]},
		"of other keys":      {Tenant: "shop", Prefix: []byte("nuts/"), Cursor: all.request.Cursor},
		"another tenant":     {Tenant: "other", Prefix: []byte("fruit/"), Cursor: all.request.Cursor},
	} {
		_, err := testcluster.Collect(pb.NewKVClient(c.Conn(0)).Watch(t.Context(), request))
		testcluster.WantCode(t, err, codes.InvalidArgument, want)
	}

	elsewhere := cluster{testcluster.Start(t, 1), t}
	elsewhere.putAll(elsewhere.Client().Tenant("shop"), map[string]string{"fruit/kiwi": "green"})
	request := fruit()
	request.Cursor = all.request.Cursor
	elsewhere.watch(0, request).want(map[string]string{"fruit/kiwi": "green"}, 1)
}

func TestACursorOutlastsSplitsMergesAndTheMovingOfEveryReplica(t *testing.T) {
	c := start(t, 4, testcluster.Setting("adaptive", "off"))
	tenant := c.Client().Tenant("default")
	c.putAll(tenant, numbered("k", 300, "first"))
	c.Verify() // a follower that applied these together with later writes would show them again
	m := c.watch(0, &pb.WatchRequest{Prefix: []byte("k")})
	m.hangUp()
	changed := map[string]bool{}
	change := func(keys ...string) {
		c.putAll(tenant, map[string]string{keys[0]: "changed"})
		c.remove(tenant, keys[1])
		changed[keys[0]], changed[keys[1]] = true, true
	}
	change("k00001", "k00201")
	c.Split("default", "k00100")
	c.Split("default", "k00200")
	change("k00202", "k00102")
	partitions := c.Partitions()
	c.must(testcluster.Finish(c.Admin().MergePartition(t.Context(), &pb.MergePartitionRequest{Partition: partitions[1].GetId()})))
	change("k00103", "k00003")
	moved := c.Partitions()[1]
	spare := uint64(1 + 2 + 3 + 4)
	for _, node := range moved.GetReplicas() {
		spare -= node
	}
	for _, from := range moved.GetReplicas() {
		c.must(testcluster.Finish(c.Admin().MovePartition(t.Context(), &pb.MovePartitionRequest{Partition: moved.GetId(), From: from, To: spare})))
		spare = from
	}
	change("k00204", "k00104")

	m.events = nil
	m.resume(3)
	m.awaitSynced()
	m.want(c.contents(tenant), 0)
	if len(m.events) != len(changed) || slices.ContainsFunc(m.events, func(e *pb.WatchEvent) bool { return !changed[string(e.Key)] }) {
		t.Errorf("resuming sent %v; want just %v", m.events, changed)
	}

	// One replica that has not restarted is enough.
	m.hangUp()
	change("k00205", "k00105")
	voters := c.Partitions()[1].GetReplicas()
	for _, node := range voters[:2] {
		i := c.index(node)
		c.Crash(i)
		c.Restart(i)
		c.WaitHealthy()
	}
	m.resume(c.index(voters[0]))
	m.awaitSynced()
	m.want(c.contents(tenant), 0)

	m.hangUp()
	change("k00206", "k00106")
	for i := range 4 {
		c.Stop(i)
	}
	for i := range 4 {
		c.Restart(i)
	}
	c.WaitHealthy()
	m.resume(1)
	m.awaitSynced()
	m.want(c.contents(tenant), 1)
}

func TestTheGoClientKeepsACopyThroughRearrangementsAndCrashes(t *testing.T) {
	c := start(t, 3, testcluster.Setting("adaptive", "off"))
	tenant := c.Client().Tenant("default")
	const writers = 6
	var acknowledged [writers]atomic.Int64
	keyOf := func(writer int) string { return fmt.Sprintf("k%d", writer) }
	stop := c.Repeat(writers, 10*time.Millisecond, func(ctx context.Context, writer, round int) error {
		_, err := tenant.Put(ctx, keyOf(writer), []byte(strconv.Itoa(round)))
		if err == nil {
			acknowledged[writer].Store(int64(round))
			if spare := fmt.Sprintf("k%d/%d", writer, rand.IntN(5)); round%2 == 0 {
				_, err = tenant.Put(ctx, spare, nil)
			} else {
				_, err = tenant.Delete(ctx, spare)
			}
		}
		return err
	})
	var mu sync.Mutex
	copies := make([]map[string]string, 4)
	ctx, cancel := context.WithCancel(t.Context())
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer cancel()
	for i := range copies {
		copies[i] = map[string]string{}
		watchers.Go(func() {
			var cursor client.Cursor
			versions := map[string]client.Version{}
			// The first watcher stays. The others come back again and again, and their first synced has a known bound.
			for ctx.Err() == nil {
				var due [writers]int64
				for writer := range due {
					due[writer] = acknowledged[writer].Load()
				}
				for changes, err := range tenant.Watch(ctx, client.Prefix("k"), client.ResumeFrom(cursor)) {
					if err != nil && !errors.Is(err, context.Canceled) || changes.Reset {
						t.Errorf("the watch gave the error %v, or a reset", err)
						return
					}
					mu.Lock()
					for _, e := range changes.Events {
						if e.Deleted {
							delete(copies[i], e.Key)
						} else if copies[i][e.Key] = string(e.Value); e.Version < versions[e.Key] {
							t.Errorf("%s went back", e.Key)
						}
						versions[e.Key] = max(e.Version, versions[e.Key])
					}
					for writer, round := range due {
						if got, _ := strconv.ParseInt(copies[i][keyOf(writer)], 10, 64); changes.Synced && got < round {
							t.Errorf("the copy was synced with round %d of %s, when round %d had been acknowledged", got, keyOf(writer), round)
						}
					}
					mu.Unlock()
					if cursor = changes.Cursor; i > 0 && rand.IntN(20) == 0 {
						break
					}
				}
			}
		})
	}
	caughtUp := func() {
		goal := acknowledged[0].Load() + 10
		c.Eventually("the copies move on", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return !slices.ContainsFunc(copies, func(held map[string]string) bool {
				round, _ := strconv.ParseInt(held[keyOf(0)], 10, 64)
				return round < goal
			})
		})
	}
	caughtUp()
	c.Split("default", "k2")
	c.Split("default", "k4")
	caughtUp()
	c.must(testcluster.Finish(c.Admin().MergePartition(t.Context(), &pb.MergePartitionRequest{Partition: c.partition().GetId()})))
	for _, i := range c.voters()[:2] {
		c.Crash(i)
		caughtUp()
		c.Restart(i)
		c.WaitHealthy()
	}
	stop()
	want := c.contents(tenant)
	c.Eventually("the copies equal a scan", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return !slices.ContainsFunc(copies, func(held map[string]string) bool { return !maps.Equal(held, want) })
	})
}

func TestAWatchFollowsKeysIntoLanesAndStripes(t *testing.T) {
	c := start(t, 3, testcluster.Setting("adaptive", "off"))
	hashed := c.Client().Tenant("hashed")
	c.putAll(hashed, map[string]string{"melon": "in lane 0"})
	early, away := c.watch(0, &pb.WatchRequest{Tenant: "hashed"}), c.watch(1, &pb.WatchRequest{Tenant: "hashed", Key: []byte("melon")})
	away.hangUp()
	c.remove(hashed, "melon")
	_, err := c.Admin().CreateTenant(t.Context(), &pb.CreateTenantRequest{Tenant: "hashed", Layout: pb.CreateTenantRequest_LAYOUT_HASH})
	c.must(err)
	want := numbered("k", 200, "in a lane")
	want["melon"] = "in a lane"
	c.putAll(hashed, want)
	early.await(want)
	away.resume(2)
	away.awaitSynced()
	away.want(map[string]string{"melon": "in a lane"}, 0)
	c.Verify() // a follower that applied the puts together with the delete would show them again
	late := c.watch(2, &pb.WatchRequest{Tenant: "hashed", Prefix: []byte("k")})
	late.want(numbered("k", 200, "in a lane"), 0)
	c.remove(hashed, "k00007")
	late.events = nil
	late.resume(0)
	if late.awaitSynced(); len(late.events) != 1 || !late.events[0].Deleted {
		t.Errorf("resuming over lanes sent %v; want one delete", late.events)
	}
	delete(want, "k00007")
	early.await(want)
	early.want(want, 0)

	k := c.newCounter("likes")
	sum := func() map[string]string { return map[string]string{"likes": strconv.FormatInt(k.total, 10)} }
	live := c.watch(0, &pb.WatchRequest{Key: []byte("likes")})
	k.stripe()
	live.await(sum())
	resumed := c.watch(0, &pb.WatchRequest{Key: []byte("likes")})
	resumed.want(sum(), 0)
	k.add(5)
	resumed.await(sum())
	k.add(5)
	resumed.resume(1)
	resumed.awaitSynced()
	resumed.want(sum(), 0)
	k.add(7)
	k.unsalt("default", "likes")
	k.add(1)
	live.await(sum())
	resumed.await(sum())
}

func TestAWatchIsHeldToItsTenantsLimitAndCountsAsUsage(t *testing.T) {
	c := start(t, 1)
	shop := c.Client().Tenant("shop")
	c.putAll(shop, map[string]string{key: strings.Repeat("x", 5000)})
	c.watch(0, &pb.WatchRequest{Tenant: "shop"})
	c.Eventually("the response counts as usage", func() bool {
		usage, _ := c.Admin().TenantUsage(t.Context(), &pb.TenantUsageRequest{Tenant: "shop"})
		return slices.ContainsFunc(usage.GetTenants(), func(u *pb.TenantUsage) bool { return u.GetReadBytes() >= 5000 })
	})
	c.limit(&pb.Limit{Tenant: "shop", OpsPerS: 0.01})
	c.Eventually("reads are refused", func() bool { return c.limited(0, "app") })
	_, err := testcluster.Collect(pb.NewKVClient(c.Conn(0)).Watch(t.Context(), &pb.WatchRequest{Tenant: "shop"}))
	testcluster.WantCode(t, err, codes.ResourceExhausted, "limit")
}

func TestWatchesPastTheLimitAreRefusedAndLeaveRoomForOtherCalls(t *testing.T) {
	const onOneConnection = 2457 // with 128 MiB
	c := start(t, 1, testcluster.Setting("adaptive", "off"))
	c.put(0, 1)
	open := func() pb.KV_WatchClient {
		stream, err := pb.NewKVClient(c.Conn(0)).Watch(t.Context(), &pb.WatchRequest{Key: []byte("absent")})
		c.must(err)
		return stream
	}
	for range onOneConnection {
		open()
	}
	c.Eventually("all are being served", func() bool {
		explained, _ := c.Admin().Explain(t.Context(), &pb.ExplainRequest{Key: []byte("absent")})
		return explained.GetWatchers().GetCount() == onOneConnection
	})
	_, err := open().Recv()
	testcluster.WantCode(t, err, codes.ResourceExhausted, "2457 on one connection")
	c.want(0, 0, 1)
}
