package integration

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// counter is one key of the default tenant, with a client that is tapped.
type counter struct {
	cluster
	tenant client.Tenant
	tap    *tap
	key    string
	total  int64
}

func (c cluster) newCounter(key string) *counter {
	c.t.Helper()
	kv, tap := c.tappedClient()
	k := &counter{cluster: c, tenant: kv.Tenant("default"), tap: tap, key: key}
	k.add(100)
	return k
}

func (k *counter) add(delta int64) {
	k.t.Helper()
	k.must(k.tenant.Add(k.t.Context(), k.key, delta))
	k.total += delta
}

// stripe salts the counter, and returns once each stripe holds a part of it.
func (k *counter) stripe() {
	k.t.Helper()
	k.salt("default", k.key)
	used := map[uint32]bool{}
	for tries := 0; len(used) < stripes; tries++ {
		if tries == 500 {
			k.t.Fatalf("Adds to a salted counter went to no other stripes than %v", used)
		}
		if sent := k.tap.during(func() { k.add(1) }); len(sent) == 1 && keyspace.Lane(sent[0]).IsStripe() {
			used[sent[0]] = true
		}
	}
}

func (k *counter) check() {
	k.t.Helper()
	k.wantCount(k.tenant, k.key, k.total)
}

func TestALostReplyIsCountedOnce(t *testing.T) {
	c := start(t, 3, testcluster.Setting("adaptive", "off"))
	failOver := func(k *counter) {
		leader := -1
		c.Eventually("the key has a leader", func() bool {
			explained, _ := c.Admin().Explain(t.Context(), &pb.ExplainRequest{Key: []byte(k.key)})
			leader = c.index(explained.GetPartition().GetLeader())
			return leader >= 0
		})
		c.Crash(leader)
		c.Restart(leader)
		c.WaitHealthy()
	}
	split := func(k *counter) {
		k.splitLane("default", 0, k.key)
		k.splitLane("default", keyspace.FirstStripe+1, k.key)
	}
	salt, unsalt := func(k *counter) { k.salt("default", k.key) }, func(k *counter) { k.unsalt("default", k.key) }
	var others sync.WaitGroup
	defer others.Wait()
	for _, test := range []struct {
		name            string
		salted, crashes bool
		meanwhile       []func(*counter)
	}{
		{"split", false, false, []func(*counter){split}},
		{"salt", false, false, []func(*counter){salt}},
		{"unsalt", true, false, []func(*counter){unsalt}},
		{"failover", false, true, []func(*counter){failOver}},
		{"all in turn", true, true, []func(*counter){split, unsalt, failOver, salt}},
	} {
		if test.crashes {
			others.Wait()
		}
		alongside(t, &others, test.name, func(t *testing.T) {
			c := c.in(t)
			var counters []*counter
			var finishes []func()
			for _, call := range []string{"add", "increment", "add with a request id"} {
				k := c.newCounter(test.name + "/" + call)
				if test.salted {
					k.stripe()
				}
				counters, finishes = append(counters, k), append(finishes, k.callAndLoseReply(call))
			}
			for _, k := range counters {
				for _, happen := range test.meanwhile {
					happen(k)
				}
			}
			for i, k := range counters {
				finishes[i]()
				k.check()
				k.unsalt("default", k.key)
				k.check()
			}
		})
	}
}

// callAndLoseReply returns once the call has been applied. Finish lets it be retried.
func (k *counter) callAndLoseReply(call string) (finish func()) {
	const delta = 1000
	ctx, loss, ended := k.t.Context(), k.tap.loseNextReply(), make(chan error, 1)
	k.total += delta
	go func() {
		switch call {
		case "add":
			ended <- k.tenant.Add(ctx, k.key, delta)
		case "increment":
			value, err := k.tenant.Increment(ctx, k.key, delta)
			if err == nil && value != k.total {
				err = fmt.Errorf("the increment returned %d; want %d", value, k.total)
			}
			ended <- err
		default:
			_, err := pb.NewKVClient(k.Conn(0)).Add(ctx, &pb.AddRequest{Key: []byte(k.key), Delta: delta, RequestId: "once"})
			ended <- errors.Join(err, k.tenant.Add(ctx, k.key, delta, client.RequestID("once")))
		}
	}()
	select {
	case <-loss.lost:
	case err := <-ended:
		k.t.Fatalf("%s: no reply was lost (error: %v)", call, err)
	}
	return func() {
		close(loss.resume)
		k.must(<-ended)
	}
}

// Whether adapting is ever slower is measured by the skew benchmark.
func TestAHotCounterIsExactWithAnyShareOfReads(t *testing.T) {
	c := startAdaptive(t, 4, testcluster.Setting("salt-floor", "50"), testcluster.Setting("cool-down", "1s"))
	tenant := c.Client().Tenant("default")
	for _, test := range []struct {
		readPercent int
		remedy      string
	}{{0, "salt"}, {10, "funnel-writes"}, {50, "funnel-writes"}} {
		key := fmt.Sprintf("likes/%02d", test.readPercent)
		logged := func(action string) bool {
			return slices.ContainsFunc(c.Events(), func(e *pb.Event) bool {
				return e.GetAction() == action && strings.Contains(e.GetSubject(), key)
			})
		}
		c.must(tenant.Add(t.Context(), key, 0))
		var begun, done atomic.Int64
		stop := c.Repeat(10, 5*time.Millisecond, func(ctx context.Context, caller, round int) error {
			if (caller+round)%10 >= test.readPercent/10 {
				begun.Add(1)
				defer done.Add(1)
				return tenant.Add(ctx, key, 1)
			}
			low := done.Load()
			item, err := tenant.Get(ctx, key)
			if got, _ := strconv.ParseInt(string(item.Value), 10, 64); err == nil && (got < low || got > begun.Load()) {
				return fmt.Errorf("%s is %q; want %d to %d", key, item.Value, low, begun.Load())
			}
			return err
		})
		c.Eventually(key+" gets "+test.remedy, func() bool { return logged(test.remedy) })
		goal := done.Load() + 300
		c.Eventually("Adds go on", func() bool { return done.Load() > goal })
		stop()
		c.wantCount(tenant, key, done.Load())
		if logged("salt") {
			if test.readPercent == 50 {
				t.Error("a counter that is read as often as it is added to was salted")
			}
			c.Eventually(key+" is unsalted", func() bool { return logged("unsalt") })
			c.wantCount(tenant, key, done.Load())
		}
	}
}

func TestASaltedKeyIsStillJustAKey(t *testing.T) {
	c := start(t, 3, testcluster.Setting("adaptive", "off"))
	c.splitLane("default", keyspace.FirstStripe+2, "")
	var stories sync.WaitGroup
	defer stories.Wait()
	story := func(name string, tell func(ctx context.Context, k *counter)) {
		alongside(t, &stories, name, func(t *testing.T) {
			k := c.in(t).newCounter(name)
			k.stripe()
			k.check()
			tell(t.Context(), k)
			// The client has yet to hear of any unsalting.
			k.add(7)
			k.check()
		})
	}
	story("increment", func(ctx context.Context, k *counter) {
		var refusal *client.Error
		if _, err := k.tenant.Increment(ctx, k.key, 1, client.Max(k.total)); !errors.As(err, &refusal) || !errors.Is(err, client.ErrOutOfRange) || refusal.Value != k.total {
			k.t.Errorf("an increment past max %d gives %v", k.total, err)
		}
		k.stripe()
		if left, err := k.tenant.Increment(ctx, k.key, -k.total, client.Min(0)); left != 0 || err != nil {
			k.t.Errorf("taking all of %d leaves %d, %v", k.total, left, err)
		}
		k.total = 0
	})
	story("put", func(ctx context.Context, k *counter) {
		before := k.get(k.tenant, k.key).Version
		if version, err := k.tenant.Put(ctx, k.key, []byte("5")); err != nil || version <= before {
			k.t.Errorf("a put after version %d gives %d, %v", before, version, err)
		}
		k.total = 5
		k.stripe() // the old stripes must count for nothing
	})
	story("put of a word", func(ctx context.Context, k *counter) {
		_, err := k.tenant.Put(ctx, k.key, []byte("word"))
		k.must(err)
		if err := k.tenant.Add(ctx, k.key, 1); !errors.Is(err, client.ErrNotANumber) {
			k.t.Errorf("an Add to a word gives %v", err)
		}
		_, err = k.tenant.Delete(ctx, k.key)
		k.must(err)
		k.total = 0
	})
	story("delete", func(ctx context.Context, k *counter) {
		before := k.get(k.tenant, k.key).Version
		if deleted, err := k.tenant.Delete(ctx, k.key); !deleted || err != nil {
			k.t.Errorf("the delete gives %t, %v", deleted, err)
		}
		if item, err := k.tenant.Get(ctx, k.key); !errors.Is(err, client.ErrNotFound) || len(k.scan(k.tenant, client.Start(k.key), client.End(k.key+"\x00"))) > 0 {
			k.t.Errorf("deleted, it is %q, %v, or shows in a scan", item.Value, err)
		}
		k.total = 0
		if k.add(1); k.get(k.tenant, k.key).Version <= before {
			k.t.Errorf("made anew, it has a version of at most %d again", before)
		}
	})
	story("expire", func(ctx context.Context, k *counter) {
		if found, err := k.tenant.Expire(ctx, k.key, time.Hour); !found || err != nil {
			k.t.Errorf("the expire gives %t, %v", found, err)
		}
		k.add(1)
		if k.check(); k.get(k.tenant, k.key).ExpireTime.IsZero() {
			k.t.Error("it does not expire")
		}
		_, err := k.tenant.Expire(ctx, k.key, time.Millisecond)
		k.must(err)
		k.Eventually("it has expired", func() bool { _, err := k.tenant.Get(ctx, k.key); return errors.Is(err, client.ErrNotFound) })
		k.total = 0
	})
	story("versions", func(ctx context.Context, k *counter) {
		old := k.get(k.tenant, k.key).Version
		k.add(1)
		salted := k.get(k.tenant, k.key).Version
		k.unsalt("default", k.key)
		if folded := k.get(k.tenant, k.key).Version; salted <= old || folded != salted {
			k.t.Errorf("the version went from %d to %d with an Add, and to %d with the fold", old, salted, folded)
		}
		k.stripe()
		if _, err := k.tenant.Put(ctx, k.key, []byte("0"), client.IfVersion(salted)); !errors.Is(err, client.ErrVersionMismatch) {
			k.t.Errorf("a put at the version from before some Adds gives %v", err)
		}
		k.stripe()
		_, err := k.tenant.Put(ctx, k.key, []byte("0"), client.IfVersion(k.get(k.tenant, k.key).Version))
		k.must(err)
		k.total = 0
	})
	story("all of int64", func(ctx context.Context, k *counter) {
		k.add(math.MaxInt64 - k.total)
		k.check()
		if err := k.tenant.Add(ctx, k.key, 1); !errors.Is(err, client.ErrOutOfRange) {
			k.t.Errorf("an Add past int64 gives %v", err)
		}
		k.add(-math.MaxInt64)
	})
	story("shares of int64", func(ctx context.Context, k *counter) {
		// Each of these would fit into a stripe, but not all into the counter.
		const delta = math.MinInt64 / 300
		for range 300 {
			k.add(delta)
		}
		k.check()
		if err := k.tenant.Add(ctx, k.key, delta); !errors.Is(err, client.ErrOutOfRange) {
			k.t.Errorf("an Add past int64 gives %v", err)
		}
	})
	story("scans", func(ctx context.Context, k *counter) {
		want := k.get(k.tenant, k.key)
		for _, direction := range [][]client.ScanOption{nil, {client.Reverse()}} {
			items := slices.DeleteFunc(k.scan(k.tenant, direction...), func(item client.Item) bool { return item.Key != k.key })
			if len(items) != 1 || string(items[0].Value) != string(want.Value) || items[0].Version != want.Version {
				k.t.Errorf("a scan has %+v; want just %+v", items, want)
			}
		}
		page, err := pb.NewKVClient(k.Conn(1)).Scan(ctx, &pb.ScanRequest{Prefix: []byte(k.key), KeysOnly: true})
		if items := page.GetItems(); err != nil || len(items) != 1 || len(items[0].GetValue()) > 0 || client.Version(items[0].GetVersion()) != want.Version {
			k.t.Errorf("a plain scan of keys has %v, %v; want version %d", items, err, want.Version)
		}
	})
	story("plain calls", func(ctx context.Context, k *counter) {
		for i := range 30 {
			kv := pb.NewKVClient(k.Conn(i % k.Size()))
			_, err := kv.Add(ctx, &pb.AddRequest{Key: []byte(k.key), Delta: 3})
			k.must(err)
			k.total += 3
			if got, err := kv.Get(ctx, &pb.GetRequest{Key: []byte(k.key)}); err != nil || string(got.GetValue()) != fmt.Sprint(k.total) {
				k.t.Fatalf("it is %q, %v; want %d", got.GetValue(), err, k.total)
			}
		}
		if !k.unsalt("default", k.key) {
			k.t.Error("Adds and reads unsalted it")
		}
	})
}
