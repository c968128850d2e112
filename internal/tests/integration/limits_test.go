package integration

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func (c cluster) limit(limit *pb.Limit) *pb.Limit {
	c.t.Helper()
	set, err := c.Admin().SetLimit(c.t.Context(), &pb.SetLimitRequest{Limit: limit})
	if err != nil {
		c.t.Fatal(err)
	}
	return set.GetLimit()
}

// limited reads as a caller, through a node, and reports whether a rate limit refused that.
func (c cluster) limited(via int, caller string) bool {
	ctx := metadata.AppendToOutgoingContext(c.t.Context(), rpc.ClientHeader, caller)
	_, err := pb.NewKVClient(c.Conn(via)).Get(ctx, &pb.GetRequest{Tenant: "shop", Key: []byte(key)})
	return retryDelay(status.Convert(err), "rate-limit") > 0
}

func TestALimitOnACallerSparesOthersAndOutlastsTheController(t *testing.T) {
	c := start(t, 3)
	set := c.limit(&pb.Limit{Tenant: "shop", Caller: "bot", OpsPerS: 0.01})
	for via := range 3 {
		if c.Eventually("the bot is refused", func() bool { return c.limited(via, "bot") }); c.limited(via, "app") {
			t.Error("another caller of the same key was refused")
		}
	}
	c.Crash(0, 1, 2)
	c.Restart(0) // it has only its own disk to go by
	asBot, cancel := context.WithCancel(metadata.AppendToOutgoingContext(t.Context(), rpc.ClientHeader, "bot"))
	var refused atomic.Bool
	c.Eventually("the bot is refused without a controller", func() bool {
		go func() { // a call that is admitted waits for a majority
			_, err := pb.NewKVClient(c.Conn(0)).Get(asBot, &pb.GetRequest{Tenant: "shop", Key: []byte(key)})
			refused.CompareAndSwap(false, retryDelay(status.Convert(err), "rate-limit") > 0)
		}()
		return refused.Load()
	})
	cancel()
	c.Restart(1)
	c.Restart(2)
	c.WaitHealthy()
	if _, err := c.Admin().RemoveLimit(t.Context(), &pb.RemoveLimitRequest{Id: set.GetId()}); err != nil {
		t.Fatal(err)
	}
	c.Eventually("the bot is served twice running", func() bool {
		first := c.limited(0, "bot")
		return !first && !c.limited(0, "bot")
	})
	_, err := c.Admin().RemoveLimit(t.Context(), &pb.RemoveLimitRequest{Id: set.GetId()})
	testcluster.WantCode(t, err, codes.NotFound, "there is no limit")
}

func TestATenantAtItsStorageLimitCanDeleteItsWayOut(t *testing.T) {
	c := start(t, 1)
	shop, value := c.Client().Tenant("shop"), make([]byte, 10<<10)
	c.limit(&pb.Limit{Tenant: "shop", StorageBytes: 25 << 10})
	for _, key := range []string{"a", "b", "c"} {
		if _, err := shop.Put(t.Context(), key, value); err != nil {
			t.Fatal(err)
		}
	}
	c.Eventually("writes are refused", func() bool {
		_, err := shop.Put(t.Context(), "a", value)
		return errors.Is(err, client.ErrThrottled)
	})
	c.put(0, 1) // another tenant
	if deleted, err := shop.Delete(t.Context(), "c"); !deleted {
		t.Fatalf("the delete got %v", err)
	}
	c.Eventually("writes are taken again", func() bool {
		_, err := shop.Put(t.Context(), "a", value)
		return err == nil
	})
	c.AwaitEvent("limit", "Its writes are accepted again")
}

func TestARepeatGetsItsFirstResultAtTheStorageLimit(t *testing.T) {
	c := start(t, 3)
	shop, value := c.Client().Tenant("shop"), make([]byte, 30<<10)
	c.limit(&pb.Limit{Tenant: "shop", StorageBytes: 25 << 10})
	first, err := shop.Put(t.Context(), "a", value, client.RequestID("first"))
	if err != nil {
		t.Fatal(err)
	}
	for via := range 3 {
		put := func(id string) (*pb.PutResponse, error) {
			return pb.NewKVClient(c.Conn(via)).Put(t.Context(), &pb.PutRequest{Tenant: "shop", Key: []byte("a"), Value: value, RequestId: id})
		}
		c.Eventually("writes are refused", func() bool {
			_, err := put("")
			return retryDelay(status.Convert(err), "storage-limit") > 0
		})
		if repeat, err := put("first"); repeat.GetVersion() != uint64(first) {
			t.Errorf("a repeat got {%v} and %v; want version %d", repeat, err, first)
		}
		if _, err := put("new"); retryDelay(status.Convert(err), "storage-limit") == 0 {
			t.Errorf("a new request got %v", err)
		}
	}
	if repeat, err := shop.Put(t.Context(), "a", value, client.RequestID("first")); repeat != first {
		t.Errorf("the Go client's repeat got %d and %v; want %d", repeat, err, first)
	}
	if _, err := shop.Put(t.Context(), "a", value, client.RequestID("new")); !errors.Is(err, client.ErrThrottled) {
		t.Errorf("the Go client's new request got %v", err)
	}
}

func TestReadsThatTimeOutAreChargedToTheirLimit(t *testing.T) {
	c := start(t, 3)
	c.limit(&pb.Limit{Tenant: "shop", Caller: "bot", OpsPerS: 0.01})
	c.limit(&pb.Limit{Tenant: "shop", Caller: "probe", OpsPerS: 0.01})
	c.Eventually("the limits have arrived", func() bool { return c.limited(0, "probe") })
	c.Crash(1, 2) // so no read is answered
	c.Eventually("the bot is refused", func() bool {
		ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(t.Context(), rpc.ClientHeader, "bot"), 100*time.Millisecond)
		defer cancel()
		_, err := pb.NewKVClient(c.Conn(0)).Get(ctx, &pb.GetRequest{Tenant: "shop", Key: []byte(key)})
		time.Sleep(100 * time.Millisecond) // lets the node end the call, which is when it would give the token back
		return retryDelay(status.Convert(err), "rate-limit") > 0
	})
}

func TestBadLimitsAreRefusedAndTheirNumberIsBounded(t *testing.T) {
	c := start(t, 1)
	for message, request := range map[string]*pb.SetLimitRequest{
		"a limit needs":     {},
		"is reserved":       {Limit: &pb.Limit{Tenant: "_system", OpsPerS: 1}},
		"ops_per_s is NaN":  {Limit: &pb.Limit{OpsPerS: math.NaN()}},
		"ops_per_s is -1":   {Limit: &pb.Limit{OpsPerS: -1}},
		"only one of":       {Limit: &pb.Limit{Key: []byte("k"), Caller: "bot", OpsPerS: 1}},
		"a whole tenant":    {Limit: &pb.Limit{Prefix: []byte("k"), StorageBytes: 1}},
		"the limit is 4096": {Limit: &pb.Limit{Key: make([]byte, 4097), OpsPerS: 1}},
		"burst is 0s":       {Limit: &pb.Limit{OpsPerS: 1, Burst: durationpb.New(0)}},
		"duration is -1s":   {Limit: &pb.Limit{OpsPerS: 1}, Duration: durationpb.New(-time.Second)},
	} {
		_, err := c.Admin().SetLimit(t.Context(), request)
		testcluster.WantCode(t, err, codes.InvalidArgument, message)
	}
	for n := range 64 {
		c.limit(&pb.Limit{Caller: fmt.Sprint(n), OpsPerS: 1})
	}
	if replaced := c.limit(&pb.Limit{Caller: "0", OpsPerS: 2}); replaced.GetId() != 1 {
		t.Errorf("a limit that replaces the first has the id %d", replaced.GetId())
	}
	_, err := c.Admin().SetLimit(t.Context(), &pb.SetLimitRequest{Limit: &pb.Limit{OpsPerS: 1}})
	testcluster.WantCode(t, err, codes.FailedPrecondition, "has 64 limits")
}
