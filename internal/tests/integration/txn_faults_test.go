package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// stall holds up the first coordinator that reaches a point.
type stall struct {
	point   string
	taken   atomic.Bool
	reached chan struct{}
	release func()
}

func newStall(point string) (*stall, testcluster.Option) {
	released := make(chan struct{})
	s := &stall{point: point, reached: make(chan struct{}), release: sync.OnceFunc(func() { close(released) })}
	return s, testcluster.Configure(func(_ int, config *node.Config) {
		config.Seams.Reached = func(point string) {
			if point == s.point && !s.taken.Swap(true) {
				close(s.reached)
				<-released
			}
		}
	})
}

// checkout begins a transaction whose stock decides and whose order takes an intent, and returns once its
// coordinator has stalled.
func (s *stall) checkout(t *testing.T, shop client.Tenant) (finish func() error) {
	t.Cleanup(s.release)
	ended := make(chan error, 1)
	go func() {
		_, err := shop.Txn().Increment("stock", -1).Put("order", []byte("new")).Commit(t.Context())
		ended <- err
	}()
	<-s.reached
	return func() error {
		s.release()
		return <-ended
	}
}

// wantShop checks the keys through a backup, a scan, gets and a transaction.
func (c cluster) wantShop(shop client.Tenant, want map[string]string) {
	c.t.Helper()
	ctx, readings := c.t.Context(), map[string]map[string]string{"backup": {}, "scan": {}, "gets": {}, "transaction": {}}
	parts, err := testcluster.Collect(c.Admin().Backup(ctx, &pb.BackupRequest{}))
	c.must(err)
	for _, part := range parts {
		for _, record := range part.GetRecords().GetRecords() {
			readings["backup"][string(record.Key)] = string(record.Value)
		}
	}
	page, err := pb.NewKVClient(c.Conn(1)).Scan(ctx, &pb.ScanRequest{Tenant: "shop"})
	c.must(err)
	for _, item := range page.Items {
		readings["scan"][string(item.Key)] = string(item.Value)
	}
	results, err := shop.Txn().Get("order").Get("stock").Commit(ctx)
	c.must(err)
	for _, result := range results {
		if result.Found {
			readings["transaction"][result.Key] = string(result.Value)
		}
		if item, err := shop.Get(ctx, result.Key); !errors.Is(err, client.ErrNotFound) {
			readings["gets"][item.Key] = string(item.Value)
		}
	}
	for how, got := range readings {
		if !maps.Equal(got, want) {
			c.t.Errorf("the %s found %v, want %v", how, got, want)
		}
	}
}

// startShop returns a tenant whose keys lie in three partitions, which begin at "", "h" and "p".
func startShop(t *testing.T, opts ...testcluster.Option) (cluster, client.Tenant) {
	c := start(t, 3, append(opts, testcluster.Setting("adaptive", "off"))...)
	c.Split("shop", "h")
	c.Split("shop", "p")
	return c, c.Client().Tenant("shop")
}

func TestADecidedTransactionIsSeenWholeBeforeItsIntentsAreResolved(t *testing.T) {
	stall, option := newStall("txn/decided")
	c, shop := startShop(t, option)
	finish := stall.checkout(t, shop)
	c.wantShop(shop, map[string]string{"order": "new", "stock": "-1"})
	// The coordinator is still stalled, so this write has to finish the transaction itself.
	if _, err := shop.Put(t.Context(), "order", []byte("other"), client.IfVersion(0)); !errors.Is(err, client.ErrVersionMismatch) {
		t.Fatalf("creating the order again gave %v", err)
	}
	c.must(finish())
	c.wantShop(shop, map[string]string{"order": "new", "stock": "-1"})
}

func TestAQuietAttemptIsAbortedForAWriteAndItsTransactionAppliesOnce(t *testing.T) {
	stall, option := newStall("txn/prepared")
	c, shop := startShop(t, option)
	finish := stall.checkout(t, shop)
	// The client may have retried at another coordinator by now, but not in part.
	if item, err := shop.Get(t.Context(), "order"); !errors.Is(err, client.ErrNotFound) {
		if _, err := shop.Get(t.Context(), "stock"); err != nil {
			t.Fatalf("the order is %q before the stock was taken", item.Value)
		}
	}
	_, err := shop.Expire(t.Context(), "order", 1<<50)
	c.must(err)
	c.must(finish())
	c.wantShop(shop, map[string]string{"order": "new", "stock": "-1"})
}

func TestATransactionWhoseReplyIsLostGivesItsFirstResults(t *testing.T) {
	c, _ := startShop(t)
	kv, tap := c.tappedClient()
	shop, large := kv.Tenant("shop"), bytes.Repeat([]byte("v"), 1000)
	for round, other := range []string{"order", "receipt"} { // across partitions, and in one
		loss, ended := tap.loseNextReply(), make(chan error, 1)
		go func() {
			results, err := shop.Txn().Increment("stock", 1).Put(other, large, client.IfVersion(0)).Get(other).Commit(t.Context())
			if err == nil && (results[0].Number != int64(round+1) || !bytes.Equal(results[2].Value, large)) {
				err = fmt.Errorf("the results are %v", results)
			}
			ended <- err
		}()
		<-loss.lost
		_, err := c.Client().Tenant("shop").Put(t.Context(), other, []byte("later"))
		close(loss.resume)
		c.must(errors.Join(err, <-ended))
	}
	c.wantCount(shop, "stock", 2)
}

func TestTransactionsSeeSaltedCountersAndBucketedKeys(t *testing.T) {
	c := start(t, 3)
	k := c.newCounter("likes")
	k.stripe()
	results, err := k.tenant.Txn().Get("likes").Get("other").Commit(t.Context())
	if c.must(err); string(results[0].Value) != strconv.FormatInt(k.total, 10) {
		t.Fatalf("a transaction read %q of %d", results[0].Value, k.total)
	}
	k.stripe()
	results, err = k.tenant.Txn().Add("likes", 1).Increment("likes", 1).Commit(t.Context())
	if c.must(err); results[1].Number != k.total+2 {
		t.Fatalf("a transaction counted to %d from %d", results[1].Number, k.total)
	}

	hashed := c.Client().Tenant("hashed") // its map is from before the lanes
	_, err = c.Admin().CreateTenant(t.Context(), &pb.CreateTenantRequest{Tenant: "hashed", Layout: pb.CreateTenantRequest_LAYOUT_HASH, Lanes: 4})
	c.must(err)
	all := hashed.Txn()
	for i := range 16 {
		all.Increment(fmt.Sprint("key", i), int64(i))
	}
	for range 2 {
		_, err = all.Commit(t.Context(), client.RequestID("once"))
		c.must(err)
	}
	for i := range 16 {
		c.wantCount(hashed, fmt.Sprint("key", i), int64(i))
	}
}

func TestLimitsCountEachCallOfATransaction(t *testing.T) {
	c, shop := startShop(t)
	const limitBytes, valueBytes = 64 << 10, 1 << 10
	c.limitStorage(limitBytes, 3)
	write := func(n int) error {
		value := make([]byte, valueBytes)
		_, err := shop.Txn().Put(fmt.Sprint("a", n), value).Put(fmt.Sprint("z", n), value).Commit(t.Context(), client.RequestID("first"))
		return err
	}
	c.must(write(0))
	if taken := c.untilFull(1000, write); taken == 0 || taken*2*valueBytes > limitBytes {
		t.Fatalf("%d transactions of two values were taken", taken)
	}
	c.must(write(0)) // a repeat is not refused
	// A large result is stored too. As with any write, the one that crosses the limit is taken.
	if taken := c.untilFull(100, func(int) error {
		reading := shop.Txn().Delete("none")
		for range limitBytes / valueBytes {
			reading.Get("a0")
		}
		_, err := reading.Commit(t.Context())
		return err
	}); taken > 3 {
		t.Fatalf("%d transactions stored results as large as the limit", taken)
	}
	_, err := shop.Txn().Delete("a0").Delete("z0").Commit(t.Context())
	c.must(err)

	c.limit(&pb.Limit{Tenant: "slow", Prefix: []byte("a"), OpsPerS: 1})
	calls := func(prefix string) error {
		request := &pb.TxnRequest{Tenant: "slow", Calls: []*pb.Call{{Request: &pb.Call_Get{Get: &pb.GetRequest{Key: []byte("free")}}}}}
		for i := range 500 {
			request.Calls = append(request.Calls, &pb.Call{Request: &pb.Call_Get{Get: &pb.GetRequest{Key: fmt.Append(nil, prefix, i)}}})
		}
		_, err := pb.NewKVClient(c.Conn(0)).Txn(t.Context(), request)
		return err
	}
	c.Eventually("the limit refuses a transaction", func() bool { return calls("a") != nil })
	testcluster.WantCode(t, calls("a"), codes.ResourceExhausted, "")
	c.must(calls("b"))
}

func TestATransactionOfNearlyThreeMiBCommitsAndOneThatReadsMoreDoesNot(t *testing.T) {
	c, shop := startShop(t)
	value := make([]byte, 1000<<10)
	_, err := shop.Txn().Put("a", value).Put("i", value).Put("x", value).Commit(t.Context())
	c.must(err)
	results, err := shop.Txn().Get("a").Get("i").Get("x").Increment("count", 1).Commit(t.Context())
	if c.must(err); len(results[2].Value) != len(value) {
		t.Fatalf("a value of %d bytes was read", len(results[2].Value))
	}
	for _, tooMuch := range []*client.Txn{shop.Txn(), shop.Txn().Increment("count", 1)} {
		if _, err := tooMuch.Get("a").Get("i").Get("x").Get("x").Commit(t.Context()); !errors.Is(err, client.ErrInvalid) {
			t.Fatalf("reading four large values gave %v", err)
		}
	}
	c.wantCount(shop, "count", 1)
}

func TestATenantIsDeletedWhileItsTransactionsGoOn(t *testing.T) {
	c, shop := startShop(t)
	_, err := shop.Txn().Put("a-old", nil).Put("i-old", nil).Put("x-old", nil).Commit(t.Context())
	c.must(err)
	var done atomic.Int32
	stop := c.Repeat(16, 0, func(ctx context.Context, caller, _ int) error {
		_, err := shop.Txn().Add(fmt.Sprint("a", caller), 1).Add(fmt.Sprint("i", caller), 1).Add(fmt.Sprint("x", caller), 1).Commit(ctx)
		done.Add(1)
		return err
	})
	defer stop()
	c.Eventually("transactions are under way", func() bool { return done.Load() > 50 })
	c.must(testcluster.Finish(c.Admin().DeleteTenant(t.Context(), &pb.DeleteTenantRequest{Tenant: "shop"})))
	_, err = shop.Txn().Check("a-old", 0).Check("i-old", 0).Check("x-old", 0).Commit(t.Context())
	c.must(err)
}
