//go:build system

package e2e

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// limitedCall is the nth call of some load on a tenant.
type limitedCall func(ctx context.Context, tenant string, n int) error

// limitedLoads are named by their tenants. The plain calls ignore RetryInfo.
func limitedLoads(c *cluster) map[string]limitedCall {
	var nodes []pb.KVClient
	for _, address := range c.endpoints() {
		conn, err := grpc.NewClient(address, rpc.DialOptions()...)
		if err != nil {
			c.t.Fatal(err)
		}
		c.t.Cleanup(func() { _ = conn.Close() })
		nodes = append(nodes, pb.NewKVClient(conn))
	}
	plain := func(keys, through int) limitedCall {
		return func(ctx context.Context, tenant string, n int) error {
			_, err := nodes[n%through].Put(ctx, &pb.PutRequest{Tenant: tenant, Key: []byte(strconv.Itoa(n % keys))})
			return err
		}
	}
	app := c.dial()
	return map[string]limitedCall{
		"one-key-one-node": plain(1, 1), "one-key-all-nodes": plain(1, len(nodes)),
		"all-keys-one-node": plain(1000, 1), "all-keys-all-nodes": plain(1000, len(nodes)),
		"client-reads": func(ctx context.Context, tenant string, _ int) error {
			if _, err := app.Tenant(tenant).Get(ctx, "hot"); !errors.Is(err, client.ErrNotFound) {
				return err
			}
			return nil
		},
		"client-adds": func(ctx context.Context, tenant string, _ int) error { return app.Tenant(tenant).Add(ctx, "hot", 1) },
	}
}

func TestALimitAdmitsItsRateWhereverTheLoadFalls(t *testing.T) {
	t.Parallel()
	const rate, callers, warmUp, measured = 60, 16, 3 * time.Second, 10 * time.Second
	c := startCluster(t, 3)
	c.ok("config", "set", "hot-floor", "10")
	loads := limitedLoads(c)
	for tenant := range loads {
		c.ok("limit", "set", "--tenant", tenant, "--ops", strconv.Itoa(rate), "--burst", "1s")
		c.ok("partition", "split", "--tenant", tenant, "5")
	}

	ctx, stop := context.WithCancel(t.Context())
	var calling sync.WaitGroup
	admitted, from := map[string]*atomic.Int64{}, time.Now().Add(warmUp)
	for tenant, call := range loads {
		count := new(atomic.Int64)
		admitted[tenant] = count
		for caller := range callers {
			calling.Go(func() {
				for n := caller; ctx.Err() == nil; n += callers {
					err := call(ctx, tenant, n)
					if since := time.Since(from); err == nil && since > 0 && since < measured {
						count.Add(1)
					} else if err != nil && ctx.Err() == nil && status.Code(err) != codes.ResourceExhausted && !errors.Is(err, client.ErrThrottled) {
						t.Errorf("%s: %v", tenant, err)
					}
					time.Sleep(50 * time.Millisecond)
				}
			})
		}
	}
	time.Sleep(warmUp + measured)
	hot := c.ok("hot")
	stop()
	calling.Wait()
	for tenant, count := range admitted {
		got := float64(count.Load()) / measured.Seconds()
		if t.Logf("%s: %.1f a second", tenant, got); got < 0.9*rate || got > 1.1*rate {
			t.Errorf("%s: a limit of %d admitted %.1f a second", tenant, rate, got)
		}
	}
	if want := fmt.Sprint(rate, " ops/s"); !strings.Contains(hot, want) {
		t.Errorf("hot does not show a limit of %s:\n%s", want, hot)
	}
}
