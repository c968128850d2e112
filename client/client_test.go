package client_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var tenants atomic.Int32

// freshTenant returns a name that no test has used, even in an earlier round.
func freshTenant() string { return fmt.Sprint("test", tenants.Add(1)) }

func dial(t *testing.T, options ...client.Option) *client.Client {
	t.Helper()
	c, err := client.Dial(t.Context(), endpoints, options...)
	check(t, err)
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func scanError(items iter.Seq2[client.Item, error]) (last error) {
	for _, last = range items {
	}
	return last
}

// wantKind checks that an error is of one kind and no other.
func wantKind(t *testing.T, err, want error) {
	t.Helper()
	for _, kind := range []error{
		client.ErrNotFound, client.ErrInvalid, client.ErrVersionMismatch, client.ErrNotANumber, client.ErrOutOfRange, client.ErrUnavailable, client.ErrUnknownOutcome,
	} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			t.Errorf("got %v, want just %q", err, want)
		}
	}
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestErrorsHaveOneKind(t *testing.T) {
	ctx, c := t.Context(), dial(t)
	kv := c.Tenant(freshTenant())
	check(t, errorOf(kv.Put(ctx, "fruit", []byte("pear"), client.RequestID("once"))))
	wantKind(t, errorOf(kv.Get(ctx, "absent")), client.ErrNotFound)
	wantKind(t, errorOf(kv.Delete(ctx, "fruit", client.IfVersion(0))), client.ErrVersionMismatch)
	wantKind(t, kv.Add(ctx, "fruit", 1), client.ErrNotANumber)
	wantKind(t, errorOf(kv.Increment(ctx, "count", 2, client.Max(1))), client.ErrOutOfRange)
	for _, err := range []error{
		errorOf(kv.Get(ctx, "")),
		errorOf(kv.Get(ctx, "fruit", client.MaxStaleness(-1))),
		errorOf(kv.Put(ctx, "fruit", make([]byte, 1<<20+1))),
		errorOf(kv.Put(ctx, "fruit", nil, client.TTL(0))),
		errorOf(kv.Put(ctx, "fruit", nil, client.RequestID("once"))),
		errorOf(kv.Expire(ctx, "fruit", 0)),
		errorOf(c.Tenant("_system").Get(ctx, "fruit")),
		scanError(c.Tenant("a b").Scan(ctx)),
		scanError(kv.Scan(ctx, client.Prefix("a"), client.End("b"))),
		scanError(kv.Scan(ctx, client.Limit(-1))),
		errorOf(client.Dial(ctx, nil)),
		errorOf(client.Dial(ctx, endpoints, client.WithName("two\nlines"))),
	} {
		wantKind(t, err, client.ErrInvalid)
	}
}

func TestFailedConditionDescribesTheKey(t *testing.T) {
	ctx, kv := t.Context(), dial(t).Tenant(freshTenant())
	check(t, kv.Add(ctx, "n", 5, client.TTL(time.Hour)))
	item, err := kv.Get(ctx, "n")
	check(t, err)
	var refusal *client.Error
	if !errors.As(errorOf(kv.Increment(ctx, "n", -6, client.Min(0))), &refusal) ||
		refusal.Value != 5 || refusal.Version != item.Version || item.ExpireTime.IsZero() || !refusal.ExpireTime.Equal(item.ExpireTime) {
		t.Errorf("got %#v for %+v", refusal, item)
	}
	check(t, errorOf(kv.Persist(ctx, "n")))
	if after, _ := kv.Get(ctx, "n"); !after.ExpireTime.IsZero() || after.Version != item.Version {
		t.Errorf("after Persist the key is %+v", after)
	}
}

func TestCallWithAnEndedContextIsNotApplied(t *testing.T) {
	kv := dial(t).Tenant(freshTenant())
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, err := range []error{errorOf(kv.Put(ended, "k", nil)), scanError(kv.Scan(ended)), errorOf(client.Dial(ended, endpoints))} {
		if wantKind(t, err, client.ErrUnavailable); !errors.Is(err, context.Canceled) {
			t.Errorf("%v does not match the context's error", err)
		}
	}
	wantKind(t, errorOf(kv.Get(t.Context(), "k")), client.ErrNotFound)
}

// lossyStream breaks when results come that lose says are to be lost.
type lossyStream struct {
	grpc.ClientStream
	lose func() bool
}

func (s lossyStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if response, _ := m.(*pb.StreamResponse); len(response.GetResults()) > 0 && s.lose() {
		return errors.New("the reply was lost")
	}
	return err
}

func losing(lose func() bool) client.Option {
	return client.WithDialOptions(grpc.WithStreamInterceptor(
		func(ctx context.Context, d *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			stream, err := open(ctx, d, conn, method, options...)
			return lossyStream{stream, lose}, err
		}))
}

func TestWritesWhoseRepliesAreLostApplyOnce(t *testing.T) {
	var replies atomic.Int32
	kv := dial(t, losing(func() bool { return replies.Add(1) <= 3 })).Tenant(freshTenant())
	counts := make([]int64, 200)
	var callers sync.WaitGroup
	for i := range counts {
		callers.Go(func() { counts[i], _ = kv.Increment(t.Context(), "n", 1) })
	}
	callers.Wait()
	slices.Sort(counts)
	for i, count := range counts {
		if count != int64(i+1) {
			t.Fatalf("the increments gave %v", counts)
		}
	}
}

func TestWriteThatIsCutShortAfterItWasSentIsUnknown(t *testing.T) {
	name := freshTenant()
	ctx, cancel := context.WithCancel(t.Context())
	err := dial(t, losing(func() bool { cancel(); return true })).Tenant(name).Add(ctx, "n", 1, client.RequestID("once"))
	if wantKind(t, err, client.ErrUnknownOutcome); !errors.Is(err, context.Canceled) {
		t.Errorf("%v does not match the context's error", err)
	}
	kv := dial(t).Tenant(name)
	check(t, kv.Add(t.Context(), "n", 1, client.RequestID("once")))
	if item, _ := kv.Get(t.Context(), "n"); string(item.Value) != "1" {
		t.Errorf("after a repeat, the counter is %q", item.Value)
	}
}

func TestCloseEndsCallsUnderWayAndRefusesLaterOnes(t *testing.T) {
	sent := make(chan struct{})
	noteSent := sync.OnceFunc(func() { close(sent) })
	c := dial(t, losing(func() bool { noteSent(); return true }))
	kv, errs := c.Tenant(freshTenant()), make(chan error)
	go func() { errs <- kv.Add(t.Context(), "n", 1) }()
	<-sent
	check(t, c.Close())
	wantKind(t, <-errs, client.ErrUnknownOutcome)
	err := kv.Add(t.Context(), "n", 1)
	if wantKind(t, err, client.ErrUnavailable); !strings.Contains(fmt.Sprint(err), "closed") {
		t.Errorf("%v does not say that the client is closed", err)
	}
}

func dialling(target func(address string) (string, error)) client.Option {
	return client.WithDialOptions(grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		address, err := target(address)
		if err != nil {
			return nil, err
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}))
}

func TestOneEndpointThatAnswersIsEnough(t *testing.T) {
	onlyOurs := dialling(func(address string) (string, error) {
		if address != endpoints[0] {
			return "", errors.New("nobody is there")
		}
		return address, nil
	})
	_, err := client.Dial(t.Context(), []string{"gone.invalid:7400"}, onlyOurs)
	if wantKind(t, err, client.ErrUnavailable); !strings.Contains(fmt.Sprint(err), "gone.invalid:7400") {
		t.Errorf("%v does not name the endpoint", err)
	}
	c, err := client.Dial(t.Context(), []string{"gone.invalid:7400", endpoints[0]}, onlyOurs)
	check(t, err)
	check(t, errors.Join(c.Tenant(freshTenant()).Add(t.Context(), "n", 1), c.Close()))
}

func TestClientKeepsToTheClusterThatItFirstMet(t *testing.T) {
	n, address, err := startNode()
	check(t, err)
	var target atomic.Pointer[string]
	target.Store(&address)
	name := freshTenant()
	kv := dial(t, dialling(func(string) (string, error) { return *target.Load(), nil })).Tenant(name)
	check(t, kv.Add(t.Context(), "n", 1))

	target.Store(&endpoints[0]) // another cluster takes over the address
	check(t, n.Close())
	for deadline := time.Now().Add(30 * time.Second); !strings.Contains(fmt.Sprint(err), "is of cluster"); {
		if err = kv.Add(briefly(t), "n", 1); err == nil || time.Now().After(deadline) {
			t.Fatalf("the write gave %v", err)
		}
	}
	wantKind(t, errorOf(dial(t).Tenant(name).Get(t.Context(), "n")), client.ErrNotFound)
}

func TestScanCrossesPagesAndStopsWhenAsked(t *testing.T) {
	ctx, kv := t.Context(), dial(t).Tenant(freshTenant())
	var keys []string
	for i := range 300 {
		keys = append(keys, fmt.Sprintf("%03d", i))
		check(t, errorOf(kv.Put(ctx, keys[i], nil)))
	}
	scan := func(stopAfter int, options ...client.ScanOption) (got []string) {
		for item, err := range kv.Scan(ctx, options...) {
			check(t, err)
			if got = append(got, item.Key); len(got) == stopAfter {
				break
			}
		}
		return got
	}
	backwards := scan(0, client.Start("010"), client.End("290"), client.Reverse())
	slices.Reverse(backwards)
	for _, c := range [][2][]string{{scan(0), keys}, {scan(3), keys[:3]}, {scan(0, client.Limit(200)), keys[:200]}, {backwards, keys[10:290]}} {
		if !slices.Equal(c[0], c[1]) {
			t.Errorf("got %v, want %v", c[0], c[1])
		}
	}
}

func TestCachedKeyIsNeverOlderThanOwnWriteNorSharedWithTheCaller(t *testing.T) {
	ctx, name := t.Context(), freshTenant()
	kv := dial(t).Tenant(name)
	conn, err := grpc.NewClient(rpc.Target(endpoints[0]), rpc.DialOptions()...)
	check(t, err)
	defer func() { check(t, conn.Close()) }()
	hour := durationpb.New(time.Hour)
	check(t, errorOf(pb.NewAdminClient(conn).CacheKey(ctx, &pb.CacheKeyRequest{Tenant: name, Key: []byte("k"), Staleness: hour, Duration: hour})))
	deadline := time.Now().Add(30 * time.Second)
	for _, value := range []string{"one", "two", "three"} {
		check(t, errorOf(kv.Put(ctx, "k", []byte(value))))
		for cached := 0; cached < 2; {
			item, err := kv.Get(ctx, "k")
			if err != nil || string(item.Value) != value || time.Now().After(deadline) {
				t.Fatalf("got %+v, %v; want %q, and in the end from the cache", item, err, value)
			}
			if clear(item.Value); item.Age > 0 {
				cached++
			}
		}
	}
}

func TestClientPullsInNeitherPebbleNorRaft(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	check(t, err)
	for dep := range strings.Lines(string(deps)) {
		if strings.Contains(dep, "cockroachdb/") || strings.Contains(dep, "hashicorp/") {
			t.Errorf("the client imports %s", dep)
		}
	}
}

func TestAnUnsetOptionDoesNothing(t *testing.T) {
	shop := dial(t, client.Option{}, client.WithDialOptions(nil)).Tenant(freshTenant())
	check(t, errorOf(shop.Put(t.Context(), "melon", []byte("ripe"), nil)))
	check(t, errorOf(shop.Get(t.Context(), "melon", nil)))
	check(t, scanError(shop.Scan(t.Context(), client.ScanOption{})))
	wantKind(t, errorOf(shop.Put(t.Context(), "melon", nil, nil, client.IfVersion(0))), client.ErrVersionMismatch)
}
