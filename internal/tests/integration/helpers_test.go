package integration

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const key = "melon"

// cluster has one partition beside the system's, which the controller leaves alone.
type cluster struct {
	*testcluster.Cluster
	t *testing.T
}

func start(t *testing.T, nodes int, opts ...testcluster.Option) cluster {
	t.Helper()
	t.Parallel()
	for _, remedy := range []string{"split", "move-leader", "move-replica"} {
		opts = append(opts, testcluster.Setting("remedy."+remedy, "off"))
	}
	return cluster{testcluster.Start(t, nodes, append(opts, testcluster.Setting("hot-floor", "50"))...), t}
}

func (c cluster) partition() *pb.PartitionStatus { return c.Partitions()[0] }

func (c cluster) index(node uint64) int { return c.Index(keyspace.NodeID(node)) }

// voters returns the indexes of the partition's voters, and first the leader's.
func (c cluster) voters() []int {
	var p *pb.PartitionStatus
	c.Eventually("there is a leader", func() bool { p = c.partition(); return p.GetLeader() != 0 })
	voters := []int{c.index(p.GetLeader())}
	for _, node := range p.GetReplicas() {
		if node != p.GetLeader() {
			voters = append(voters, c.index(node))
		}
	}
	return voters
}

func (c cluster) lead(i int) {
	c.t.Helper()
	request := &pb.LeadPartitionRequest{Partition: c.partition().GetId(), Node: uint64(c.ID(i))}
	c.Eventually("leadership is handed over", func() bool {
		return testcluster.Finish(c.Admin().LeadPartition(c.t.Context(), request)) == nil
	})
}

// counters returns a node's own, as another node knows them.
func (c cluster) counters(of, asking int) *pb.NodeCounters {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
	defer cancel()
	status, _ := c.AdminAt(asking).Status(ctx, &pb.StatusRequest{})
	nodes := status.GetNodes()
	if i := slices.IndexFunc(nodes, func(n *pb.NodeStatus) bool { return c.index(n.GetId()) == of }); i >= 0 {
		return nodes[i].GetCounters()
	}
	return nil
}

func (c cluster) tryPut(via int, key, value string, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(c.t.Context(), limit)
	defer cancel()
	_, err := pb.NewKVClient(c.Conn(via)).Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
	return err
}

// put writes a number to the key, through a node.
func (c cluster) put(via, number int) {
	c.t.Helper()
	if err := c.tryPut(via, key, strconv.Itoa(number), testcluster.Timeout); err != nil {
		c.t.Errorf("put %d through node index %d: %v", number, via, err)
	}
}

func (c cluster) tryGet(via int, staleness, limit time.Duration) (int, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), limit)
	defer cancel()
	got, err := pb.NewKVClient(c.Conn(via)).Get(ctx, &pb.GetRequest{Key: []byte(key), MaxStaleness: durationpb.New(staleness)})
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(got.GetValue()))
}

func (c cluster) want(via int, staleness time.Duration, want int) {
	c.t.Helper()
	if got, err := c.tryGet(via, staleness, testcluster.Timeout); err != nil || got != want {
		c.t.Fatalf("node index %d returned %d, %v; want %d", via, got, err, want)
	}
}

// keepOn does something at an interval, until stop is called or the test ends.
func (c cluster) keepOn(every time.Duration, do func()) (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(every) {
			do()
		}
	})
	stop = func() { cancel(); running.Wait() }
	c.t.Cleanup(stop)
	return stop
}

// heat reads the key through a node for the rest of the test, and returns once that
// node answers as a follower.
func (c cluster) heat(follower int) {
	c.t.Helper()
	for range 4 {
		c.keepOn(5*time.Millisecond, func() { _, _ = c.tryGet(follower, 0, time.Second) })
	}
	c.Eventually("the key is spread", func() bool { return c.counters(follower, follower).GetFollowerReads() > 0 })
}
