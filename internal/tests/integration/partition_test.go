package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// The story of the paused leader needs real processes, and is in package chaos.

func TestDeposedLeaderCatchesUpWithinTwoSnapshots(t *testing.T) {
	c := start(t, 3, testcluster.Setting("log-limit", "32KiB"))
	c.put(0, 1)
	voters := c.voters()
	old, other := voters[0], voters[1]
	c.Verify() // so that the counters have all of the founding
	before := c.counters(old, other).GetSnapshots()

	c.Isolate(old)
	var doomed sync.WaitGroup
	for i := range 200 {
		doomed.Go(func() {
			if c.tryPut(old, fmt.Sprint("doomed/", i), "never", 500*time.Millisecond) == nil {
				t.Error("a leader that is cut off acknowledged a write")
			}
		})
		time.Sleep(time.Millisecond)
	}
	doomed.Wait()

	// A few large entries, so that the old leader's log is the longer one.
	truncations := c.counters(other, other).GetTruncations()
	c.Eventually("the rest have truncated their log", func() bool {
		for range 3 {
			_ = c.tryPut(other, "bulk", strings.Repeat("x", 64<<10), time.Second)
		}
		return c.counters(other, other).GetTruncations() > truncations+1
	})
	c.put(other, 2)

	c.keepOn(10*time.Millisecond, func() { _ = c.tryPut(other, "load", "light", time.Second) })
	c.Heal()
	c.Verify()
	c.want(old, 0, 2)
	c.lead(old)
	c.Eventually("its snapshot is counted", func() bool { return c.counters(old, other).GetSnapshots() > before })
	if took := c.counters(old, other).GetSnapshots() - before; took > 2 {
		t.Errorf("it took %d snapshots to catch up", took)
	}
}

func TestLeaderThatIsCutOffNeverReturnsTheOldValue(t *testing.T) {
	c := start(t, 3)
	c.put(0, 1)
	voters := c.voters()
	c.heat(voters[1])
	c.Isolate(voters[0])
	c.put(voters[1], 2)
	if got, err := c.tryGet(voters[0], 0, 300*time.Millisecond); err == nil {
		t.Errorf("cut off, it returned %d", got)
	}
	c.Heal()
	c.want(voters[0], 0, 2)
}

func TestReadsAndWritesGoOnWithoutTheSystemPartition(t *testing.T) {
	c := start(t, 5)
	var system, rest []int
	for _, node := range c.Status().GetNodes() {
		if node.GetSystem() {
			system = append(system, c.index(node.GetId()))
		} else {
			rest = append(rest, c.index(node.GetId()))
		}
	}
	for _, to := range rest {
		c.Eventually("a replica has moved off the system partition's nodes", func() bool {
			voters := c.voters()
			if slices.Contains(voters, to) {
				return true
			}
			from := voters[slices.IndexFunc(voters, func(i int) bool { return slices.Contains(system, i) })]
			move := &pb.MovePartitionRequest{Partition: c.partition().GetId(), From: uint64(c.ID(from)), To: uint64(c.ID(to))}
			return testcluster.Finish(c.Admin().MovePartition(t.Context(), move)) == nil
		})
	}
	c.put(rest[0], 1)

	c.Crash(system...)
	c.put(rest[0], 2)
	c.Crash(rest...)
	for _, i := range rest {
		c.Restart(i)
	}
	c.Eventually("a restarted node answers", func() bool { _, err := c.tryGet(rest[1], 0, time.Second); return err == nil })
	c.want(rest[1], 0, 2)
	c.put(rest[1], 3)
	c.wantSpreadByReflex(rest)
}
