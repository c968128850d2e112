package integration

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/client"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// hint returns what a node tells a Go client about the key.
func (c cluster) hint(via int) *pb.Hint {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
	defer cancel()
	stream, err := pb.NewRoutingClient(c.Conn(via)).Stream(ctx)
	if err != nil || stream.Send(&pb.StreamRequest{Ops: []*pb.Op{{Kind: pb.Kind_KIND_GET, Key: []byte(key)}}}) != nil {
		return nil
	}
	if reply, err := stream.Recv(); err == nil {
		return reply.Results[0].Hint
	}
	return nil
}

// wantSpreadByReflex heats the key through one node while there is no controller, and then lets it cool.
func (c cluster) wantSpreadByReflex(nodes []int) {
	c.t.Helper()
	stop := c.keepOn(time.Millisecond, func() { _, _ = c.tryGet(nodes[0], 0, time.Second) })
	for _, via := range nodes {
		c.Eventually("the node spreads the key", func() bool { return c.hint(via).GetSpreadKey() })
	}
	stop()
	for _, via := range nodes {
		c.Eventually("the reflex has ended", func() bool {
			time.Sleep(100 * time.Millisecond) // or this loop would keep the key hot
			return !c.hint(via).GetSpreadKey()
		})
	}
}

func TestTheControllerRecordsAReflex(t *testing.T) {
	c := start(t, 3)
	c.put(0, 1)
	c.keepOn(time.Millisecond, func() { _, _ = c.tryGet(0, 0, time.Second) })
	c.AwaitEvent("spread-reads", "began this by itself")
	c.Eventually("a node has counted it", func() bool {
		return slices.ContainsFunc(c.Status().GetNodes(), func(n *pb.NodeStatus) bool { return n.GetCounters().GetSpreadReflexes() > 0 })
	})
}

// atOnce makes some calls side by side.
func atOnce(calls int, call func(i int)) {
	var callers sync.WaitGroup
	for i := range calls {
		callers.Go(func() { call(i) })
	}
	callers.Wait()
}

func TestCombinedCallsAreExactAndCountedOneByOne(t *testing.T) {
	const calls = 500
	c := start(t, 1)
	shop := c.Client().Tenant("shop")
	version, err := shop.Put(t.Context(), key, []byte("0"))
	c.must(err)
	values, want := make([]int64, calls), make([]int64, calls)
	atOnce(calls, func(i int) {
		values[i], _ = shop.Increment(t.Context(), key, 1, client.Min(0), client.Max(calls))
		want[i] = int64(i + 1)
	})
	if slices.Sort(values); !slices.Equal(values, want) {
		t.Errorf("the increments returned %v", values)
	}
	atOnce(calls, func(int) {
		if item, err := shop.Get(t.Context(), key); err != nil || string(item.Value) != "500" || item.Version >= version+calls {
			t.Errorf("got %+v, %v; want 500, written in fewer steps than that", item, err)
		}
	})
	var used *pb.TenantUsage
	c.Eventually("the usage is reported", func() bool {
		reply, _ := c.Admin().TenantUsage(t.Context(), &pb.TenantUsageRequest{Tenant: "shop"})
		if len(reply.GetTenants()) > 0 {
			used = reply.Tenants[0]
		}
		return used.GetReads() >= calls && used.GetWrites() > calls
	})
	if used.Reads != calls || used.Writes != calls+1 {
		t.Errorf("the usage is %v", used)
	}

	c.limit(&pb.Limit{Tenant: "shop", Caller: "bot", OpsPerS: 0.01, Burst: durationpb.New(1000 * time.Second)})
	c.limit(&pb.Limit{Tenant: "shop", Caller: "last", OpsPerS: 0.01})
	c.Eventually("the node has the limits", func() bool { return c.limited(0, "last") })
	bot := c.Client(client.WithName("bot")).Tenant("shop")
	_, err = bot.Get(t.Context(), key) // its reply says that calls may be combined
	c.must(err)
	var admitted atomic.Int64
	atOnce(calls, func(i int) {
		var err error
		if i%2 == 0 {
			_, err = bot.Increment(t.Context(), "counter", 1)
		} else {
			_, err = bot.Get(t.Context(), "other")
		}
		if !errors.Is(err, client.ErrThrottled) {
			admitted.Add(1)
		}
	})
	if admitted.Load() > 10 {
		t.Errorf("%d calls passed a limit that had room for 10", admitted.Load())
	}
}
