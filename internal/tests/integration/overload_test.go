package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// startSlow returns a cluster whose disks are slow until it is mended, so that it takes
// little CPU to overload it.
func startSlow(t *testing.T) (c cluster, mend func()) {
	var slow atomic.Bool
	c = start(t, 3, testcluster.Setting("remedy.funnel-writes", "off"), testcluster.WrapFS(func(_ int, fs vfs.FS) vfs.FS {
		return errorfs.Wrap(fs, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if slow.Load() && (op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData) {
				time.Sleep(150 * time.Millisecond)
			}
			return nil
		}))
	}))
	slow.Store(true)
	return c, func() { slow.Store(false) }
}

// retryDelay returns 0 unless a status is a throttle's refusal, complete with its cause.
func retryDelay(s *status.Status, cause string) (delay time.Duration) {
	named := false
	for _, detail := range s.Details() {
		switch info := detail.(type) {
		case *errdetails.RetryInfo:
			delay = info.GetRetryDelay().AsDuration()
		case *errdetails.ErrorInfo:
			named = info.GetReason() == "THROTTLED" && info.GetMetadata()["cause"] == cause
		}
	}
	if s.Code() != codes.ResourceExhausted || !named {
		return 0
	}
	return delay
}

func TestAFloodedKeyIsNamedAndRefusedWhileTheRestGoOn(t *testing.T) {
	c, mend := startSlow(t)
	kv := pb.NewKVClient(c.Conn(c.voters()[0]))
	var applied, refused, light atomic.Int64
	stopLight := c.Repeat(4, 10*time.Millisecond, func(ctx context.Context, caller, round int) error {
		_, err := kv.Put(ctx, &pb.PutRequest{Key: fmt.Appendf(nil, "light/%d/%d", caller, round)})
		light.Add(1)
		return err
	})
	stopFlood := c.Repeat(1500, 0, func(context.Context, int, int) error {
		_, err := kv.Increment(t.Context(), &pb.IncrementRequest{Key: []byte(key), Delta: 1})
		if delay := retryDelay(status.Convert(err), "overload"); delay > 0 {
			refused.Add(1)
			time.Sleep(delay)
			return nil
		}
		applied.Add(1)
		return err
	})
	if event := c.AwaitEvent("throttle", ""); string(event.GetKey()) != key || event.GetDiagnosis() != "overload" {
		t.Errorf("the event is {%v}", event)
	}
	c.Eventually("hot and explain name the key", func() bool {
		hot, _ := c.Admin().Hot(t.Context(), &pb.HotRequest{})
		explained, _ := c.Admin().Explain(t.Context(), &pb.ExplainRequest{Key: []byte(key)})
		return slices.ContainsFunc(hot.GetKeys(), func(k *pb.HotKey) bool { return string(k.GetKey()) == key && k.GetHeat().GetRemedy() == "throttle" }) &&
			strings.Contains(strings.Join(explained.GetReasons(), " "), "is throttled")
	})
	before := light.Load()
	c.Eventually("the light traffic goes on", func() bool { return light.Load() > before+8 })
	stopFlood()
	stopLight()
	mend()
	if c.want(0, 0, int(applied.Load())); refused.Load() == 0 {
		t.Error("nothing was refused")
	}
	c.AwaitEvent("release", "No node holds it back")
}

func TestAFloodOfBatchesIsRefusedWholeAndCostsNoLeader(t *testing.T) {
	const batchCalls = 50
	c, mend := startSlow(t)
	leader, controller := c.voters()[0], c.Controller()
	var written sync.Map
	var accepted, refused atomic.Int64
	writeBatch := func(caller, round int) (wait time.Duration, err error) {
		request := new(pb.BatchRequest)
		for i := range batchCalls {
			request.Calls = append(request.Calls, &pb.Call{Request: &pb.Call_Put{Put: &pb.PutRequest{Key: fmt.Appendf(nil, "%d/%d/%d", caller, round, i)}}})
		}
		response, err := pb.NewKVClient(c.Conn(caller%3)).Batch(t.Context(), request)
		for i, result := range response.GetResults() {
			s := status.FromProto(result.GetStatus())
			if wait = max(wait, retryDelay(s, "overload")); result.GetPut() != nil {
				written.Store(string(request.Calls[i].GetPut().GetKey()), true)
			} else if retryDelay(s, "overload") == 0 {
				return 0, fmt.Errorf("a call was neither done nor refused: {%v}", result)
			}
		}
		return wait, err
	}
	flooding, ebb := context.WithCancel(t.Context())
	defer ebb()
	stop := c.Repeat(150, 0, func(_ context.Context, caller, round int) error {
		wait, err := writeBatch(caller, round)
		if wait > 0 {
			refused.Add(1)
		} else if refused.Load() > 0 && round > 0 {
			accepted.Add(1)
		}
		select {
		case <-time.After(wait):
		case <-flooding.Done():
		}
		return err
	})
	c.Eventually("batches are refused, and others are written meanwhile", func() bool { return refused.Load() > 50 && accepted.Load() > 50 })
	ebb()
	stop()
	mend()

	if wait, err := writeBatch(0, -1); wait > 0 || err != nil {
		t.Errorf("after the flood, a batch got %v and was told to wait %s", err, wait)
	}
	if c.voters()[0] != leader || c.Controller() != controller {
		t.Error("a leader was lost")
	}
	for item, err := range c.Client().Tenant("default").Scan(t.Context(), client.KeysOnly()) {
		if _, acknowledged := written.LoadAndDelete(item.Key); err != nil || !acknowledged {
			t.Fatalf("the scan found %q, which was refused, or failed: %v", item.Key, err)
		}
	}
	for lost := range written.Range {
		t.Fatalf("%q was acknowledged, and is not there", lost)
	}
}
