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

	"github.com/heatsink-kv/heatsink/client"
)

// checkedLoad is steady traffic in which any error or wrong answer fails the test.
type checkedLoad struct {
	t        *testing.T
	callers  sync.WaitGroup
	stopping atomic.Bool
	// done counts the finished calls of each kind.
	done map[string]*atomic.Int64
}

// keep has some callers share one call each interval, until the load is stopped.
func (l *checkedLoad) keep(kind string, interval time.Duration, callers int, call func(ctx context.Context, done int64) error) {
	done, ticker := new(atomic.Int64), time.NewTicker(interval)
	l.done[kind] = done
	l.t.Cleanup(ticker.Stop)
	for range callers {
		l.callers.Go(func() {
			for <-ticker.C; !l.stopping.Load(); <-ticker.C {
				ctx, cancel := context.WithTimeout(l.t.Context(), patience)
				err := call(ctx, done.Load())
				if cancel(); l.t.Context().Err() != nil {
					return // the test has failed for another reason
				} else if err != nil {
					l.t.Errorf("%s: %v", kind, err)
					return
				}
				done.Add(1)
			}
		})
	}
}

// awaitProgress waits until calls of every kind have begun and ended.
func (l *checkedLoad) awaitProgress() {
	l.t.Helper()
	before := map[string]int64{}
	for kind, done := range l.done {
		before[kind] = done.Load()
	}
	for kind, done := range l.done {
		eventually(l.t, kind+" go on", func() bool { return done.Load() > before[kind]+1 })
	}
}

func (l *checkedLoad) stop() {
	l.stopping.Store(true)
	l.callers.Wait()
}

// startShopLoad makes tenant shop hot in three ways: the key "viral" is read, the key "sold" is
// incremented, and "orders/" is appended to. Beside that, every kind of call goes to the default
// and the vip tenant, and the cluster's kvctl counts too. The caller must stop the load.
func startShopLoad(c *cluster) *checkedLoad {
	l := &checkedLoad{t: c.t, done: map[string]*atomic.Int64{}}
	connected := c.dial()
	shop := connected.Tenant("shop")
	c.ok("put", "--tenant", "shop", "viral", "0")
	l.keep("rewrites", 500*time.Millisecond, 1, func(ctx context.Context, done int64) error {
		_, err := shop.Put(ctx, "viral", fmt.Append(nil, done+1))
		return err
	})
	rewrites := l.done["rewrites"]
	l.keep("hot reads", 6*time.Millisecond, 4, func(ctx context.Context, _ int64) error {
		acknowledged := rewrites.Load()
		item, err := shop.Get(ctx, "viral")
		if got, _ := strconv.ParseInt(string(item.Value), 10, 64); err == nil && got < acknowledged {
			return fmt.Errorf("read %q after %d was acknowledged", item.Value, acknowledged)
		}
		return err
	})
	l.keep("hot increments", 6*time.Millisecond, 8, func(ctx context.Context, done int64) error {
		got, err := shop.Increment(ctx, "sold", 1)
		if err == nil && got <= done {
			return fmt.Errorf("counted %d after %d were acknowledged", got, done)
		}
		return err
	})
	l.keep("appends", 4*time.Millisecond, 8, func(ctx context.Context, _ int64) error {
		_, err := shop.Append(ctx, "orders/", []byte("order"))
		return err
	})
	for _, tenant := range []string{"default", "vip"} {
		l.keep("rounds in "+tenant, 200*time.Millisecond, 1, func(ctx context.Context, done int64) error {
			return errors.Join(round(ctx, connected.Tenant(tenant), done+1), shop.Add(ctx, "likes", 1))
		})
	}
	l.keep("commands", 300*time.Millisecond, 1, func(_ context.Context, done int64) error {
		if output, err := c.command("incr", "commands").CombinedOutput(); err != nil || strings.TrimSpace(string(output)) != fmt.Sprint(done+1) {
			return errors.Join(fmt.Errorf("run %d of kvctl incr printed %q", done+1, output), err)
		}
		return nil
	})
	return l
}

// round makes every kind of call on keys that only its caller uses, for the nth time.
func round(ctx context.Context, tenant client.Tenant, n int64) error {
	text := fmt.Sprint(n)
	_, put := tenant.Put(ctx, "round/put", []byte(text))
	counted, increment := tenant.Increment(ctx, "round/count", 1)
	item, get := tenant.Get(ctx, "round/put")
	version, create := tenant.Put(ctx, "round/brief", nil, client.IfVersion(0))
	_, expire := tenant.Expire(ctx, "round/brief", time.Hour)
	_, remove := tenant.Delete(ctx, "round/brief", client.IfVersion(version))
	if err := errors.Join(put, increment, get, create, expire, remove); err != nil {
		return err
	}
	found := []string{fmt.Sprint(counted), string(item.Value)}
	for item, err := range tenant.Scan(ctx, client.Prefix("round/")) {
		if err != nil {
			return err
		}
		found = append(found, string(item.Value))
	}
	if strings.Join(found, "") != strings.Repeat(text, 4) {
		return fmt.Errorf("round %d found %v", n, found)
	}
	return nil
}

// wantShopTotals requires that each acknowledged write of a stopped load was applied exactly once.
func (l *checkedLoad) wantShopTotals(c *cluster) {
	c.t.Helper()
	for key, want := range map[string]int64{
		"viral": l.done["rewrites"].Load(),
		"sold":  l.done["hot increments"].Load(),
		"likes": l.done["rounds in default"].Load() + l.done["rounds in vip"].Load(),
	} {
		if got := strings.TrimSpace(c.ok("get", "--tenant", "shop", key)); got != fmt.Sprint(want) {
			c.t.Errorf("%s is %s after %d acknowledged writes", key, got, want)
		}
	}
	if got, want := int64(len(allItems(c.t, c.dial().Tenant("shop"))))-3, l.done["appends"].Load(); got != want {
		c.t.Errorf("there are %d orders after %d acknowledged appends", got, want)
	}
}
