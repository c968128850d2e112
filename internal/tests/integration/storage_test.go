package integration

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/control/backup/archive"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// limitStorage returns once the given nodes have the limit.
func (c cluster) limitStorage(bytes uint64, nodes int) {
	c.limit(&pb.Limit{Tenant: "shop", StorageBytes: bytes})
	c.limit(&pb.Limit{Tenant: "shop", Caller: "probe", OpsPerS: 0.01})
	for via := range nodes {
		c.Eventually("the limits have arrived", func() bool { return c.limited(via, "probe") })
	}
}

// untilFull makes numbered calls from many goroutines, until each has been refused for want of
// storage or there have been enough. It returns how many were not refused.
func (c cluster) untilFull(enough int64, call func(n int) error) int64 {
	var next, taken atomic.Int64
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for n := next.Add(1); n <= enough; n = next.Add(1) {
				if err := call(int(n)); errors.Is(err, client.ErrThrottled) || retryDelay(status.Convert(err), "storage-limit") > 0 {
					return
				} else if err != nil && !errors.Is(err, client.ErrVersionMismatch) {
					c.t.Error(err)
					return
				}
				taken.Add(1)
			}
		})
	}
	callers.Wait()
	return taken.Load()
}

func TestRequestIDsCountAsStorage(t *testing.T) {
	c := start(t, 1)
	shop, absent := c.Client().Tenant("shop"), strings.Repeat("k", 4000)
	for _, key := range []string{"a", "b"} {
		if _, err := shop.Put(t.Context(), key, nil); err != nil {
			t.Fatal(err)
		}
	}
	c.limitStorage(1<<10, 1)
	if _, err := shop.Delete(t.Context(), "a", client.RequestID("first")); err != nil {
		t.Fatal(err)
	}
	taken := c.untilFull(600, func(n int) (err error) {
		switch id := client.RequestID(fmt.Sprint(n)); n % 3 {
		case 0:
			_, err = shop.Delete(t.Context(), absent, id)
		case 1:
			_, err = shop.Expire(t.Context(), absent, time.Hour, id)
		default:
			_, err = shop.Delete(t.Context(), absent, client.IfVersion(7), id)
		}
		return err
	})
	if taken < 2 || taken*4000 > 80<<10 {
		t.Errorf("%d request ids of long keys were stored under a limit of 1 KiB", taken)
	}
	c.Eventually("the limit shows them", func() bool {
		list, err := c.Admin().ListLimits(t.Context(), new(pb.ListLimitsRequest))
		return err == nil && list.Limits[0].StorageFull && list.Limits[0].StoredBytes > uint64(taken*4000)
	})
	for key, id := range map[string]string{"a": "first", "b": "new"} {
		if deleted, err := shop.Delete(t.Context(), key, client.RequestID(id)); !deleted {
			t.Errorf("the delete of %s got %v", key, err)
		}
	}
	if _, err := shop.Delete(t.Context(), absent); err != nil {
		t.Errorf("a delete without a request id got %v", err)
	}
}

func TestAFastWriterIsHeldToItsStorageLimit(t *testing.T) {
	const nodes, limitBytes, valueBytes = 3, 2 << 20, 16 << 10
	c := start(t, nodes)
	for _, key := range []string{"1", "2"} {
		c.Split("shop", key)
	}
	c.limitStorage(limitBytes, nodes)
	put := func(via int, key string) error {
		_, err := pb.NewKVClient(c.Conn(via)).Put(t.Context(), &pb.PutRequest{Tenant: "shop", Key: []byte(key), Value: make([]byte, valueBytes)})
		return err
	}
	const overwrites = 2 * limitBytes / valueBytes
	if taken := c.untilFull(overwrites, func(n int) error { return put(n%nodes, fmt.Sprint(n%nodes)) }); taken != overwrites {
		t.Errorf("only %d overwrites were taken", taken)
	}
	keys := nodes + c.untilFull(8*limitBytes/valueBytes, func(n int) error { return put(n%nodes, fmt.Sprint(n/nodes%nodes, "/", n)) })
	if stored := keys * (valueBytes + 8); stored < limitBytes || stored > limitBytes+nodes*(256<<10+valueBytes) {
		t.Errorf("%d bytes were stored under a limit of %d", stored, limitBytes)
	}
}

func TestATenantPastItsStorageLimitIsRestoredWhole(t *testing.T) {
	c := start(t, 1)
	shop := c.Client().Tenant("shop")
	for i := range 10 {
		if _, err := shop.Put(t.Context(), fmt.Sprint(i), make([]byte, 100<<10)); err != nil {
			t.Fatal(err)
		}
	}
	c.limitStorage(1<<10, 1)
	var file bytes.Buffer
	_, err := archive.Download{Admin: c.Admin()}.To(t.Context(), &file)
	if err != nil {
		t.Fatal(err)
	}
	whole, err := archive.Open("backup", bytes.NewReader(file.Bytes()), func(archive.Totals) {})
	if err != nil {
		t.Fatal(err)
	}
	checked, err := archive.Check([]*archive.File{whole}, archive.Selection{}, func(archive.Totals) {})
	if err == nil {
		err = checked.Restore(t.Context(), c.Admin(), archive.RestoreOptions{Replace: true}, func(*pb.RestoreResponse) {})
	}
	if err != nil {
		t.Fatal(err)
	}
	_, err = pb.NewKVClient(c.Conn(0)).Put(t.Context(), &pb.PutRequest{Tenant: "shop", Key: []byte("more")})
	testcluster.WantCode(t, err, codes.ResourceExhausted, "of storage")
}
