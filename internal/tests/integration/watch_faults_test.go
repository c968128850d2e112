package integration

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// These are situations in which other stores' watches have been reported to go wrong.

// etcd-io/etcd#15220: a progress mark ran ahead of the events.
func TestAWatcherThatIsBehindCanResumeFromEveryCursor(t *testing.T) {
	c := start(t, 1, testcluster.Setting("adaptive", "off"))
	tenant := c.Client().Tenant("default")
	c.putAll(tenant, numbered("k", 300, strings.Repeat("a", 500)))
	m := &mirror{cluster: c, request: &pb.WatchRequest{Prefix: []byte("k")}, values: map[string]string{}, versions: map[string]uint64{}}
	// A new stream for each response means that every cursor is used, in the listing and in catching up.
	hop := func() (hops int) {
		for synced := false; !synced; hops++ {
			m.resume(0)
			m.readUntil("it responded", func(r *pb.WatchResponse) bool { synced = r.Synced; return true })
			if hops == 3 {
				c.remove(tenant, string(m.events[len(m.events)-1].Key))
			}
		}
		return hops
	}
	listing := hop()
	m.want(c.contents(tenant), 0)
	c.putAll(tenant, numbered("k", 300, strings.Repeat("b", 500)))
	if catchingUp := hop(); listing < 5 || catchingUp < 5 {
		t.Errorf("listing took %d responses and catching up %d, which tests too few cursors", listing, catchingUp)
	}
	m.want(c.contents(tenant), 0)
}

// etcd-io/etcd#15271 and #20221: a node that had been cut off showed older states.
func TestANodeThatIsCutOffSaysSoAndNeverShowsAnOlderState(t *testing.T) {
	c := start(t, 3, testcluster.Setting("adaptive", "off"))
	voters := c.voters()
	cut, other := voters[0], voters[1]
	request := func() *pb.WatchRequest { return &pb.WatchRequest{Key: []byte(key)} }
	c.put(other, 1)
	stranded, ahead := c.watch(cut, request()), c.watch(other, request())
	c.Isolate(cut)
	c.put(other, 2)
	ahead.await(map[string]string{key: "2"})
	var err error
	for err == nil {
		_, err = stranded.receive()
	}
	testcluster.WantCode(t, err, codes.Unavailable, "could not be synced")

	stranded.resume(cut)
	ahead.resume(cut)
	c.Heal()
	c.put(other, 3)
	for _, m := range []*mirror{stranded, ahead} {
		m.await(map[string]string{key: "3"})
		m.want(map[string]string{key: "3"}, 0)
	}
}

// etcd-io/etcd#17247: the events of a transaction were wrong.
func TestATransactionShowsOnlyWhatItCommits(t *testing.T) {
	var hang atomic.Bool
	hung := make(chan struct{})
	c := start(t, 3, testcluster.Setting("adaptive", "off"), testcluster.Configure(func(_ int, config *node.Config) {
		config.Seams.Reached = func(point string) {
			if point == "txn/decided" && hang.CompareAndSwap(true, false) {
				close(hung)
				<-t.Context().Done()
			}
		}
	}))
	tenant := c.Client().Tenant("default")
	c.Split("default", "m")
	m := c.watch(0, new(pb.WatchRequest))
	_, err := tenant.Txn().Put("a", []byte("aborted")).Put("z", []byte("aborted")).Check("b", 7).Commit(t.Context())
	if !errors.Is(err, client.ErrVersionMismatch) {
		t.Fatal(err)
	}
	_, err = tenant.Txn().Put("a", []byte("1")).Put("z", []byte("1")).Put("a", []byte("2")).Put("z", []byte("2")).Commit(t.Context())
	c.must(err)
	m.await(map[string]string{"a": "2", "z": "2"})
	if m.awaitSynced(); len(m.events) != 2 {
		t.Errorf("the watch sent %v; want one event for each key", m.events)
	}

	// The coordinator hangs once the transaction has committed, and leaves its intent unresolved.
	hang.Store(true)
	put := func(key string) *pb.Call {
		return &pb.Call{Request: &pb.Call_Put{Put: &pb.PutRequest{Key: []byte(key), Value: []byte("3")}}}
	}
	go func() {
		_, _ = pb.NewKVClient(c.Conn(1)).Txn(t.Context(), &pb.TxnRequest{Calls: []*pb.Call{put("a"), put("z")}})
	}()
	<-hung
	c.watch(2, new(pb.WatchRequest)).want(map[string]string{"a": "3", "z": "3"}, 0)
}

// etcd-io/etcd#17529, #18089 and #19179: events were dropped for a slow reader, and with old history.
func TestASlowWatcherCatchesUpOrIsReset(t *testing.T) {
	c := start(t, 1, testcluster.Setting("adaptive", "off"))
	tenant := c.Client().Tenant("default")
	c.putAll(tenant, map[string]string{"k/doomed": "", "quiet": ""})
	slow, away := c.watch(0, &pb.WatchRequest{Prefix: []byte("k/")}), c.watch(0, &pb.WatchRequest{Prefix: []byte("k/")})
	quick := c.watch(0, &pb.WatchRequest{Key: []byte("quiet")})
	away.hangUp()
	c.remove(tenant, "k/doomed")

	// This is more than gRPC's window and the node together keep for a watcher.
	want := numbered("k/", 300, strings.Repeat("v", 50<<10))
	c.putAll(tenant, want)
	c.putAll(tenant, map[string]string{"quiet": "heard"})
	quick.await(map[string]string{"quiet": "heard"})
	slow.readUntil("it had caught up", func(*pb.WatchResponse) bool { return len(slow.values) == len(want) && maps.Equal(slow.values, want) })
	slow.want(want, 0)
	slow.hangUp()

	// These addresses are more than the feeds of a node with 128 MiB hold.
	c.putAll(c.Client().Tenant("noisy"), numbered(strings.Repeat("n", 4000), 1200, ""))
	away.resume(0)
	away.awaitSynced()
	away.want(want, 1)
	c.putAll(tenant, map[string]string{"quiet": "still heard"})
	quick.await(map[string]string{"quiet": "still heard"})
}

func TestWatchesWaitForActiveVersion2(t *testing.T) {
	c := start(t, 1, testcluster.Configure(func(_ int, config *node.Config) {
		config.Seams.Build = version.Build{Version: "old", Oldest: version.First, Newest: version.First}
	}))
	_, err := testcluster.Collect(pb.NewKVClient(c.Conn(0)).Watch(t.Context(), new(pb.WatchRequest)))
	testcluster.WantCode(t, err, codes.FailedPrecondition, "watches need active version 2")
	for _, err := range c.Client().Tenant("").Watch(t.Context()) {
		if !errors.Is(err, client.ErrUnavailable) {
			t.Fatalf("the Go client gave %v", err)
		}
	}
}

// neverLevel makes a watch look like one that goes on catching up, for as long as behind is set.
type neverLevel struct {
	grpc.ClientStream
	behind *atomic.Bool
}

func (s neverLevel) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if response, ok := message.(*pb.WatchResponse); ok && s.behind.Load() {
		response.Synced = false
	}
	return err
}

func TestTheGoClientSaysThatACopyIsStaleWhileResponsesKeepComing(t *testing.T) {
	c := start(t, 1, testcluster.Setting("adaptive", "off"))
	var behind atomic.Bool
	tenant := c.Client(client.WithDialOptions(grpc.WithChainStreamInterceptor(
		func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			stream, err := open(ctx, desc, conn, method, options...)
			return neverLevel{stream, &behind}, err
		}))).Tenant("default")
	ctx, cancel := context.WithTimeout(t.Context(), testcluster.Timeout)
	defer cancel()
	var stale error
	for changes, err := range tenant.Watch(ctx) {
		switch c.must(err); {
		case changes.Stale != nil && behind.Swap(false):
			stale = changes.Stale
		case changes.Synced && stale == nil:
			behind.Store(true)
		case changes.Synced:
			if !errors.Is(stale, client.ErrUnavailable) {
				t.Errorf("the copy was stale with %v", stale)
			}
			return
		}
	}
}
