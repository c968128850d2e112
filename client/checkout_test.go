package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
)

// dialExampleNode starts a cluster of one, in memory, for an example to run on.
func dialExampleNode(ctx context.Context) (c *client.Client, stop func()) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	n, err := node.Start(node.Config{
		DataDir: "data", MemoryBytes: node.MinMemoryBytes, Logger: slog.New(slog.DiscardHandler),
		Seams: node.Seams{FS: vfs.NewMem(), Listener: listener},
	})
	if err != nil {
		panic(err)
	}
	for deadline := time.Now().Add(testcluster.Timeout); !n.Ready() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	if c, err = client.Dial(ctx, []string{listener.Addr().String()}); err != nil {
		panic(err)
	}
	return c, func() { _, _ = c.Close(), n.Close() }
}

// Each order is tried by two clients at once, which give up at random moments and
// begin again, while the stock's leader crashes.
func TestCheckoutIsSafeToRetry(t *testing.T) {
	t.Parallel()
	const stock, buyers, ordersEach = 60, 8, 10
	cluster := testcluster.Start(t, 3)
	cluster.Split("shop", "stock/")
	shops := [2]client.Tenant{cluster.Client().Tenant("shop"), cluster.Client().Tenant("shop")}
	if _, err := shops[0].Put(t.Context(), "stock/lamp", fmt.Append(nil, stock)); err != nil {
		t.Fatal(err)
	}
	leader := -1
	cluster.Eventually("the stock has a leader", func() bool {
		partitions := cluster.Partitions()
		leader = cluster.Index(keyspace.NodeID(partitions[len(partitions)-1].GetLeader()))
		return leader >= 0
	})

	var unknown atomic.Int64
	buy := func(shop client.Tenant, orderID string) (err error) {
		for limit := 20 * time.Microsecond; limit < testcluster.Timeout; limit += limit / 2 {
			ctx, cancel := context.WithTimeout(t.Context(), limit+rand.N(limit))
			err = checkout(ctx, shop, orderID, "lamp")
			if cancel(); err == nil || errors.Is(err, errSoldOut) {
				break
			}
			if errors.Is(err, client.ErrUnknownOutcome) {
				unknown.Add(1)
			}
		}
		return err
	}
	var answers [buyers * ordersEach][len(shops)]error
	var buying sync.WaitGroup
	for buyer := range buyers {
		buying.Go(func() {
			for order := buyer; order < len(answers); order += buyers {
				var attempts sync.WaitGroup
				for i, shop := range shops {
					attempts.Go(func() { answers[order][i] = buy(shop, fmt.Sprint(order)) })
				}
				if order == stock/2 {
					cluster.Crash(leader)
				}
				attempts.Wait()
			}
		})
	}
	buying.Wait()

	sold := 0
	for order, told := range answers {
		_, err := shops[0].Get(t.Context(), fmt.Sprint("order/", order))
		want := errSoldOut
		if err == nil {
			sold, want = sold+1, nil
		}
		if !errors.Is(told[0], want) || !errors.Is(told[1], want) {
			t.Errorf("order %d was answered with %v, and reading it gives %v", order, told, err)
		}
	}
	if left, err := shops[0].Get(t.Context(), "stock/lamp"); sold != stock || string(left.Value) != "0" || unknown.Load() == 0 {
		t.Errorf("%d of %d were sold and %s are left (%v), after %d unknown outcomes", sold, stock, left.Value, err, unknown.Load())
	}
}
