package backup_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Each writer, round after round, adds to one counter, logs that, and then notes the round
// in another tenant. Each of the three is in partitions of its own.
const writers = 4

func (c cluster) startWriters() (stop func()) {
	return c.Repeat(writers, time.Millisecond, func(ctx context.Context, writer, round int) error {
		if err := c.kv.Tenant("a").Add(ctx, "count", 1); err != nil {
			return err
		}
		if _, err := c.kv.Tenant("m").Put(ctx, fmt.Sprintf("log/%d/%d", writer, round), nil); err != nil {
			return err
		}
		_, err := c.kv.Tenant("z").Put(ctx, fmt.Sprintf("rounds/%d", writer), []byte(strconv.Itoa(round+1)))
		return err
	})
}

// oneMoment returns an error unless the writers could have left these values at some moment.
func oneMoment(v values) error {
	var logged [writers]int
	for key := range v {
		if rest, is := strings.CutPrefix(key, "m:log/"); is {
			logged[rest[0]-'0']++
		}
	}
	least, most := 0, 0
	for writer, entries := range logged {
		rounds, _ := strconv.Atoi(v[fmt.Sprintf("z:rounds/%d", writer)])
		if _, gapless := v[fmt.Sprintf("m:log/%d/%d", writer, entries-1)]; entries > 0 && !gapless || entries < rounds || entries > rounds+1 {
			return fmt.Errorf("writer %d has finished %d rounds and has %d log entries", writer, rounds, entries)
		}
		least, most = least+entries, most+rounds+1
	}
	if count, _ := strconv.Atoi(v["a:count"]); count < least || count > most {
		return fmt.Errorf("the count is %d, but the log says %d to %d", count, least, most)
	}
	return nil
}

func (c cluster) splitForWriters() {
	c.put("a", "count", "0")
	c.splitLane("a", keyspace.FirstStripe+1)
	c.Split("m", "")
	c.Split("z", "")
}

func TestKeysThatAreCopiedWithoutAPauseAreNotOfOneMoment(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	c.splitForWriters()
	stop := c.startWriters()
	c.Eventually("scans of the three tenants are found out", func() bool { return oneMoment(c.scan("a", "m", "z")) != nil })
	stop()
	c.must(oneMoment(c.scan("a", "m", "z")))
}

// rearrange makes one of the changes that can come between the rounds of making a backup point.
func (c cluster) rearrange(ctx context.Context, round int) error {
	listed, err := c.Admin().ListPartitions(ctx, new(pb.ListPartitionsRequest))
	if err != nil {
		return err
	}
	partitions := listed.GetPartitions()
	switch round % 6 {
	case 0:
		return c.salt(ctx, "a", "count")
	case 1:
		return testcluster.Finish(c.Admin().SplitPartition(ctx, &pb.SplitPartitionRequest{Tenant: "m", Key: []byte("log/2")}))
	case 3:
		if len(partitions) < 5 {
			return errors.New("the split has not been made")
		}
		return testcluster.Finish(c.Admin().MergePartition(ctx, &pb.MergePartitionRequest{Partition: partitions[2].GetId(), Right: partitions[3].GetId()}))
	case 5:
		return c.unsalt(ctx, "a", "count")
	}
	p := partitions[round%len(partitions)]
	return testcluster.Finish(c.Admin().LeadPartition(ctx, &pb.LeadPartitionRequest{Partition: p.GetId(), Node: p.GetLeader()%3 + 1}))
}

func TestBackupIsOfOneMomentThroughSplitsMergesSaltsAndNewLeaders(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	c.splitForWriters()
	for i, p := range c.Partitions() {
		c.must(testcluster.Finish(c.Admin().LeadPartition(t.Context(), &pb.LeadPartitionRequest{Partition: p.GetId(), Node: uint64(c.ID(i % 3))})))
	}
	c.Delay(0, 1, 10*time.Millisecond) // so that the nodes take their checkpoints at moments that are writes apart
	stopWriters := c.startWriters()
	var changes atomic.Int64
	stopChanges := c.Repeat(1, 20*time.Millisecond, func(ctx context.Context, _, _ int) error {
		if err := c.rearrange(ctx, int(changes.Load())); err != nil {
			t.Logf("change %d will be tried again: %v", changes.Load(), err)
		} else {
			changes.Add(1)
		}
		return nil
	})
	for goal := int64(1); goal <= 18; goal++ {
		c.Eventually("the next change is made", func() bool {
			c.must(oneMoment(c.backedUp()))
			return changes.Load() >= goal
		})
	}
	stopChanges()
	stopWriters()
	if got, want := c.backedUp(), c.scan("a", "m", "z"); len(got) != len(want) || got["a:count"] != want["a:count"] || got["a:count"] == "0" {
		t.Errorf("at rest, the backup has %d keys and the count %s; the cluster has %d and %s", len(got), got["a:count"], len(want), want["a:count"])
	}
}

func TestCounterIsWholeInEveryPhaseOfSalting(t *testing.T) {
	t.Parallel()
	points := []string{"salt/begun", "salt/opened", "unsalt/begun", "unsalt/sealed", "unsalt/folded", "unsalt/shrunk"}
	reached, passed := map[string]chan struct{}{}, map[string]chan struct{}{}
	for _, point := range points {
		reached[point], passed[point] = make(chan struct{}, 1), make(chan struct{})
	}
	c := start(t, 1, testcluster.Configure(func(_ int, config *node.Config) {
		config.Seams.Reached = func(point string) {
			if passed[point] != nil {
				select {
				case reached[point] <- struct{}{}:
				default:
				}
				select {
				case <-passed[point]:
				case <-t.Context().Done():
				}
			}
		}
	}))
	c.splitLane("a", keyspace.FirstStripe+1)
	total := 0
	addAndCheck := func(when string) {
		c.add("a", "count", 10)
		if total += 10; fmt.Sprint(c.backedUp()) != fmt.Sprint(values{"a:count": strconv.Itoa(total)}) {
			t.Fatalf("%s, after %d adds, the backup has %v", when, total, c.backedUp())
		}
	}
	through := func(order func(context.Context, string, string) error, points []string) {
		var ordering sync.WaitGroup
		var err error
		ordering.Go(func() { err = order(t.Context(), "a", "count") })
		for _, point := range points {
			c.Eventually(point+" is reached", func() bool { return len(reached[point]) > 0 })
			addAndCheck("at " + point)
			close(passed[point])
		}
		ordering.Wait()
		c.must(err)
	}
	addAndCheck("before salting")
	through(c.salt, points[:2])
	addAndCheck("while salted")
	through(c.unsalt, points[2:])
	addAndCheck("after unsalting")
	c.must(c.salt(t.Context(), "a", "count"))
	addAndCheck("salted a second time")
}

func TestCounterIsWholeWhenItIsUnsaltedBeforeItsStripesOpen(t *testing.T) {
	t.Parallel()
	begun := make(chan struct{}, 1)
	c := start(t, 1, testcluster.Configure(func(_ int, config *node.Config) {
		config.Seams.Reached = func(point string) {
			if point == "salt/begun" {
				begun <- struct{}{}
				<-t.Context().Done()
			}
		}
	}))
	c.add("a", "count", 3)
	var waiting sync.WaitGroup
	t.Cleanup(waiting.Wait)
	waiting.Go(func() { _ = c.salt(t.Context(), "a", "count") })
	c.Eventually("salting has begun", func() bool { return len(begun) > 0 })
	waiting.Go(func() { _, _ = c.kv.Tenant("a").Increment(t.Context(), "count", 1) })
	c.Eventually("the increment has ended it", func() bool {
		explained, _ := c.Admin().Explain(t.Context(), &pb.ExplainRequest{Tenant: "a", Key: []byte("count")})
		return explained.GetSalt().GetState() == "unsalting"
	})
	if got := c.backedUp(); got["a:count"] != "3" {
		t.Errorf("the backup has %v", got)
	}
}
