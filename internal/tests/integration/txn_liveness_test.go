package integration

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/storage"
)

func TestTransactionsCommitWhileTheirDecidersTimeIsAhead(t *testing.T) {
	var skew atomic.Int64
	skew.Store(int64(time.Hour))
	c := start(t, 1, testcluster.Setting("adaptive", "off"), testcluster.Configure(func(_ int, config *node.Config) {
		config.Seams.Wall = func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }
	}))
	c.Split("shop", "m")
	// Without its clock file, the node goes by its wall clock, which is now right.
	c.Stop(0)
	c.OnDisk(0, func(disk vfs.FS) { _ = disk.Remove(disk.PathJoin("data", storage.ClockFile)) })
	skew.Store(0)
	c.Restart(0)
	c.Eventually("a partition's time is ahead", func() bool {
		return strings.Contains(strings.Join(c.Status().GetProblems(), "\n"), "ahead of the cluster's")
	})

	shop := c.Client().Tenant("shop")
	_, err := shop.Txn().Increment("likes", 1).Put("vault", []byte("v")).Commit(t.Context())
	c.must(err)
	c.salt("shop", "likes")
	results, err := shop.Txn().Get("likes").Get("vault").Commit(t.Context())
	if c.must(err); string(results[0].Value) != "1" || string(results[1].Value) != "v" {
		t.Fatalf("a transaction read %v", results)
	}
}

func TestATransactionThatRunsOutOfTimeSaysWhatWasInItsWay(t *testing.T) {
	stall, option := newStall("unsalt/begun")
	c, shop := startShop(t, option)
	t.Cleanup(stall.release)
	_, err := shop.Increment(t.Context(), "likes", 1)
	c.must(err)
	c.salt("shop", "likes")
	reading, writing := shop.Txn().Get("likes").Get("vault"), shop.Txn().Increment("visits", 1).Get("likes")
	for _, txn := range []*client.Txn{reading, writing} {
		timeout := 100 * time.Millisecond
		c.Eventually("the error names the unsalting", func() bool {
			timeout = min(2*timeout, 4*time.Second) // a slow machine needs longer to get as far as the refusal
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			_, err := txn.Commit(ctx)
			return err != nil && strings.Contains(err.Error(), "a counter is being unsalted")
		})
	}
	stall.release()
	results, err := reading.Commit(t.Context())
	if c.must(err); string(results[0].Value) != "1" {
		t.Fatalf("a transaction read %v", results)
	}
}
