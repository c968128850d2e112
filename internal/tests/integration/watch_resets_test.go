package integration

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// awaitReset reads until the copy has been synced after its first reset.
func (m *mirror) awaitReset() {
	m.t.Helper()
	m.readUntil("it was reset and synced", func(r *pb.WatchResponse) bool { return m.resets > 0 && r.Synced })
}

func TestDeletingATenantWithMoreKeysThanAFeedNamesResetsItsWatches(t *testing.T) {
	c := start(t, 1, testcluster.Setting("adaptive", "off"))
	shop, zoo := c.Client().Tenant("shop"), c.Client().Tenant("zoo")
	c.putAll(shop, numbered("k", 10_050, ""))
	live, away := c.watch(0, &pb.WatchRequest{Tenant: "shop"}), c.watch(0, &pb.WatchRequest{Tenant: "shop"})
	named, bystander := c.watch(0, &pb.WatchRequest{Tenant: "shop", Prefix: []byte("k0000")}), c.watch(0, &pb.WatchRequest{Tenant: "zoo"})
	away.hangUp()

	c.must(testcluster.Finish(c.Admin().DeleteTenant(t.Context(), &pb.DeleteTenantRequest{Tenant: "shop"})))
	want := map[string]string{"k00001": "new"}
	c.putAll(shop, want)
	c.putAll(zoo, want)
	away.resume(0)
	for _, m := range []*mirror{live, away} {
		m.awaitReset()
		m.await(want)
		m.want(want, 1)
	}
	for _, m := range []*mirror{named, bystander} {
		m.await(want)
		m.want(want, 0)
	}
}

func TestAResetOfTheClockResetsWatchesAndShowsTheKeysThatAreBack(t *testing.T) {
	var skew atomic.Int64
	c := start(t, 1, testcluster.Setting("adaptive", "off"), testcluster.Configure(func(_ int, config *node.Config) {
		config.Seams.Wall = func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }
	}))
	tenant := c.Client().Tenant("default")
	c.putAll(tenant, map[string]string{"lasting": "v"})
	_, err := tenant.Put(t.Context(), "session", []byte("v"), client.TTL(time.Hour))
	c.must(err)

	// After a start with a wrong clock, the session reads as expired, but is not swept for a while.
	c.Stop(0)
	skew.Store(int64(24 * time.Hour))
	c.Restart(0)
	c.Eventually("the session reads as expired", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		got, err := pb.NewKVClient(c.Conn(0)).Get(ctx, &pb.GetRequest{Key: []byte("session")})
		return err == nil && !got.GetFound()
	})
	live, away := c.watch(0, new(pb.WatchRequest)), c.watch(0, new(pb.WatchRequest))
	live.want(map[string]string{"lasting": "v"}, 0)
	away.hangUp()

	skew.Store(0)
	c.Eventually("the clock is reset", func() bool {
		_, err := c.Admin().ResetClock(t.Context(), new(pb.ResetClockRequest))
		return err == nil
	})
	away.resume(0)
	for _, m := range []*mirror{live, away} {
		m.awaitReset()
		m.want(map[string]string{"lasting": "v", "session": "v"}, 1)
	}
}
