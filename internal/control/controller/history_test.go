package controller_test

import (
	"bytes"
	"context"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// diskHolds reports whether a file, or any file in a directory, holds some bytes.
func diskHolds(disk vfs.FS, path string, wanted []byte) bool {
	if names, err := disk.List(path); err == nil {
		return slices.ContainsFunc(names, func(name string) bool { return diskHolds(disk, disk.PathJoin(path, name), wanted) })
	}
	file, err := disk.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	data, _ := io.ReadAll(file)
	return bytes.Contains(data, wanted)
}

func TestABurstStaysOnTheMapOverANewControllerAndARestartOfAllNodes(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	draw := func() *pb.HeatMapResponse {
		drawn, _ := c.Admin().HeatMap(t.Context(), &pb.HeatMapRequest{})
		return drawn
	}
	shows := func(drawn *pb.HeatMapResponse, label string) bool {
		return slices.ContainsFunc(drawn.GetRows(), func(r *pb.HeatMapRow) bool { return r.GetFirst() == label && slices.Max(r.GetHeat()) > 0 })
	}
	const key, keyless = `shop/"burst"`, "shop/…"
	shop := c.Client().Tenant("shop")
	stop := c.Repeat(2, 10*time.Millisecond, func(ctx context.Context, _, _ int) error {
		_, err := shop.Put(ctx, "burst", []byte("v"))
		return err
	})
	c.Eventually("the map shows the burst", func() bool { return shows(draw(), key) })
	stop()
	stored, err := proto.Marshal(&peerpb.HeatPoints{Addresses: [][]byte{[]byte(keyspace.Encode("shop", 0, []byte("burst")))}})
	if err != nil {
		t.Fatal(err)
	}
	c.Eventually("every node has the burst's page on its disk", func() bool {
		return !slices.ContainsFunc([]int{0, 1, 2}, func(i int) bool { return !diskHolds(c.CopyDisk(i), "data", stored) })
	})

	first := c.Controller()
	c.Crash(first)
	c.Eventually("the next controller shows the burst", func() bool { return shows(draw(), key) })
	c.Crash((first+1)%3, (first+2)%3)
	for i := range 3 {
		c.Restart(i)
	}
	c.WaitHealthy()
	if drawn := draw(); !shows(drawn, key) || drawn.GetHistoryStartTime() == nil {
		t.Fatalf("after a restart of all nodes, the map is %v", drawn)
	}

	if err := testcluster.Finish(c.Admin().DeleteTenant(t.Context(), &pb.DeleteTenantRequest{Tenant: "shop"})); err != nil {
		t.Fatal(err)
	}
	c.Crash(c.Controller()) // most likely before it has stored the change
	c.Eventually("the deleted tenant keeps its load but not its keys", func() bool {
		drawn := draw()
		return shows(drawn, keyless) && !shows(drawn, key)
	})
}
