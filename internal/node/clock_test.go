package node_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
	"github.com/heatsink-kv/heatsink/storage"
)

const year = 365 * 24 * time.Hour

// skewed puts some nodes' wall clocks, or else all, as far ahead as skew says.
func skewed(skew *atomic.Int64, only ...int) testcluster.Option {
	return testcluster.Configure(func(i int, config *node.Config) {
		if len(only) == 0 || i == only[0] {
			config.Seams.Wall = func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }
		}
	})
}

func awaitProblem(c *testcluster.Cluster, text string) {
	c.Eventually("the status says: "+text, func() bool { return strings.Contains(strings.Join(c.Status().GetProblems(), "\n"), text) })
}

// wantTrueTime checks that a key lasts until tomorrow if it should, and that a brief one expires.
func wantTrueTime(t *testing.T, c *testcluster.Cluster, kv client.Tenant) {
	t.Helper()
	_, err := kv.Put(t.Context(), "until tomorrow", nil, client.ExpireAt(time.Now().Add(24*time.Hour)))
	must(t, err)
	_, err = kv.Put(t.Context(), "brief", nil, client.TTL(100*time.Millisecond))
	must(t, err)
	c.Eventually("the brief key expires", func() bool { _, err := kv.Get(t.Context(), "brief"); return err != nil })
	_, err = kv.Get(t.Context(), "until tomorrow")
	must(t, err)
	began := time.Now()
	_, err = kv.Put(t.Context(), "hour", nil, client.TTL(time.Hour))
	must(t, err)
	if item, err := kv.Get(t.Context(), "hour"); err != nil || item.ExpireTime.Sub(began.Add(time.Hour)).Abs() > time.Minute {
		t.Fatalf("a key that lasts an hour is %+v (%v)", item, err)
	}
}

func TestAJumpOfAllWallClocksExpiresNothing(t *testing.T) {
	t.Parallel()
	var skew atomic.Int64
	c := testcluster.Start(t, 1, skewed(&skew))
	kv := c.Client().Tenant("t")
	_, err := kv.Put(t.Context(), "session", nil, client.TTL(time.Hour))
	must(t, err)

	skew.Store(int64(year))
	awaitProblem(c, "behind most nodes' wall clocks")
	wantTrueTime(t, c, kv)
	skew.Store(0)
	c.WaitHealthy()
	wantTrueTime(t, c, kv)
	_, err = kv.Get(t.Context(), "session")
	must(t, err)
}

func TestAFounderWithAWrongClockIsOutvoted(t *testing.T) {
	t.Parallel()
	var skew atomic.Int64
	skew.Store(int64(year))
	c := testcluster.Start(t, 3, skewed(&skew, 0))
	wantTrueTime(t, c, c.Client().Tenant("t"))
}

func TestAResetBringsBackAClusterThatRanAhead(t *testing.T) {
	t.Parallel()
	var skew atomic.Int64
	skew.Store(int64(year))
	c := testcluster.Start(t, 3, skewed(&skew))
	c.Split("t", "m")
	kv := c.Client().Tenant("t")
	order := func() {
		t.Helper()
		count, err := kv.Increment(t.Context(), "orders", 1, client.RequestID("x"))
		if must(t, err); count != 1 {
			t.Fatalf("the request was applied %d times", count)
		}
	}
	order()

	skew.Store(0)
	awaitProblem(c, "run `kvctl clock reset`")
	var reset *pb.ResetClockResponse
	c.Eventually("the wall clocks agree", func() bool {
		reset, _ = c.Admin().ResetClock(t.Context(), &pb.ResetClockRequest{})
		return reset != nil
	})
	if step := reset.GetStep().AsDuration(); (step + year).Abs() > time.Minute {
		t.Fatalf("the time changed by %s", step)
	}
	c.WaitHealthy()
	wantTrueTime(t, c, kv)
	order()

	c.Crash(0, 1, 2)
	for i := range 3 {
		c.OnDisk(i, func(disk vfs.FS) { must(t, disk.Remove(disk.PathJoin("data", storage.ClockFile))) })
		c.Restart(i)
	}
	c.WaitHealthy()
	wantTrueTime(t, c, kv)
	c.Verify()
}

func TestAResetWaitsForTheActiveVersion(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3, testcluster.Configure(func(i int, config *node.Config) {
		if i > 0 {
			config.Seams.Build = version.Build{Oldest: version.First, Newest: version.First}
		}
	}))
	_, err := c.AdminAt(0).ResetClock(t.Context(), &pb.ResetClockRequest{})
	testcluster.WantCode(t, err, codes.FailedPrecondition, "upgrade node 2; upgrade node 3")
}
