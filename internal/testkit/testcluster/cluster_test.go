package testcluster

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestACrashLosesWhatWasNotSyncedAndNothingElse(t *testing.T) {
	t.Parallel()
	disks := make([]vfs.FS, 3)
	c := Start(t, 3, WrapFS(func(i int, fs vfs.FS) vfs.FS {
		disks[i] = fs
		return fs
	}))
	ledger := c.StartLedger()
	victim := c.CrashAt("append/after", 1).Wait()
	if victim != 1 || c.Running(1) {
		t.Fatalf("node index %d crashed", victim)
	}
	c.Restart(1)
	c.WaitHealthy()

	file, err := disks[0].Create("unsynced", vfs.WriteCategoryUnspecified)
	if err != nil {
		t.Fatal(err)
	}
	_ = file.Close()
	c.Crash(0, 1, 2)
	for i := range 3 {
		c.Restart(i)
	}
	if _, err := disks[0].Stat("unsynced"); err == nil {
		t.Error("a file that was never synced has survived")
	}
	ledger.Check()
	c.Verify()
}

func TestAnIsolatedNodeServesNothingUntilItIsHealed(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	leader := c.Index(keyspace.NodeID(c.Partitions()[0].GetLeader()))
	put := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		_, err := pb.NewKVClient(c.Conn(leader)).Put(ctx, &pb.PutRequest{Key: []byte("k")})
		return err
	}
	c.Isolate(leader)
	if err := put(300 * time.Millisecond); err == nil {
		t.Error("a write through the isolated node succeeded")
	}
	c.Eventually("it is not ready", func() bool { return !c.Node(leader).Ready() })
	c.Heal()
	if err := put(Timeout); err != nil {
		t.Error(err)
	}
}

func TestEveryCallerCallsHoweverSoonItIsStopped(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	called := make([]bool, 1000)
	c.Repeat(len(called), 0, func(_ context.Context, caller, _ int) error {
		called[caller] = true
		return nil
	})()
	if caller := slices.Index(called, false); caller >= 0 {
		t.Errorf("caller %d never called", caller)
	}
	c.StartLedger().Check()
}
