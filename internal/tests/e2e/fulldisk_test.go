//go:build system

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	smallDiskMiB = 128
	crateBytes   = 256 << 10
)

// fill writes stock until the disk is full, and returns how many keys were taken.
func fill(t *testing.T, tenant client.Tenant, from int) (next int) {
	t.Helper()
	for next = from; next < smallDiskMiB<<20/crateBytes; next++ {
		_, err := tenant.Put(t.Context(), stockKey(next), stockValue(next, crateBytes))
		if errors.Is(err, client.ErrDiskFull) {
			return next
		} else if err != nil {
			t.Fatal(err)
		}
	}
	t.Fatal("more was written than the disk holds")
	return next
}

// wantCrates expects the keys below next, and not that one, which was refused.
func wantCrates(t *testing.T, tenant client.Tenant, next int) {
	t.Helper()
	found := 0
	for item, err := range tenant.Scan(t.Context(), client.Prefix("stock/")) {
		if err != nil || item.Key != stockKey(found) || !bytes.Equal(item.Value, stockValue(found, crateBytes)) {
			t.Fatalf("%s is lost or changed (%v)", stockKey(found), err)
		}
		found++
	}
	if found != next {
		t.Fatalf("%d keys were acknowledged, and %d are there", next, found)
	}
}

func wantPlainRefusal(t *testing.T, node *process) {
	t.Helper()
	conn, err := grpc.NewClient(node.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	_, err = pb.NewKVClient(conn).Put(t.Context(), &pb.PutRequest{Key: []byte("more")})
	refusal, named, timed := status.Convert(err), false, false
	for _, detail := range refusal.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			named = detail.GetReason() == "DISK_FULL"
		case *errdetails.RetryInfo:
			timed = detail.GetRetryDelay().AsDuration() > 0
		}
	}
	if refusal.Code() != codes.ResourceExhausted || !named || !timed {
		t.Errorf("%s answers a put with %v and %v", node.address, err, refusal.Details())
	}
}

func TestAFullDiskRefusesWritesWhileReadsDeletesAndRestartsGoOn(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3, "--memory=128MiB", fmt.Sprintf("--max-disk=%dMiB", smallDiskMiB))
	tenant := c.dial().Tenant("")
	c.ok("put", "receipt", "paid", "--request-id=r1")

	// A full node frees what logs it can, so the first refusals are not the last.
	next, refusals := 0, 0
	eventually(t, "the disks stay full", func() bool {
		before := next
		if next = fill(t, tenant, next); next > before {
			refusals = 0
		}
		refusals++
		return refusals > 30
	})
	t.Logf("%d MiB were taken", next*crateBytes>>20)
	c.wantEvent("disk-full", "reads and deletes go on")
	c.wantExit(3, "is nearly full; give it more space", "put", "more", "x")
	c.wantExit(3, "is nearly full; give it more space", "incr", "more")
	c.ok("put", "receipt", "paid", "--request-id=r1") // a repeat still gets its first result
	for _, node := range c.nodes {
		wantPlainRefusal(t, node)
	}
	if shown := c.ok("status"); !strings.Contains(shown, "is nearly full") {
		t.Errorf("status does not tell of it:\n%s", shown)
	}
	wantCrates(t, tenant, next)

	c.nodes[0].stop()
	c.nodes[1].kill()
	c.nodes[2].kill()
	for _, node := range c.nodes {
		node.start()
	}
	wantCrates(t, tenant, next)

	c.ok("del", "--prefix", "stock/")
	for i := range next / 2 {
		eventually(t, "the deletes have made room", func() bool {
			_, err := tenant.Put(t.Context(), stockKey(i), stockValue(i, crateBytes))
			if err != nil && !errors.Is(err, client.ErrDiskFull) {
				t.Fatal(err)
			}
			return err == nil
		})
	}
	wantCrates(t, tenant, next/2)
	c.awaitHealthy()
	c.ok("verify")
}
