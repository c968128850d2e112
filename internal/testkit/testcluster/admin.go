package testcluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Set changes a setting.
func (c *Cluster) Set(name, value string) {
	c.t.Helper()
	ask(c, "set "+name, pb.AdminClient.SetSetting, &pb.SetSettingRequest{Name: name, Value: value})
}

// Status returns the cluster's status.
func (c *Cluster) Status() *pb.StatusResponse {
	c.t.Helper()
	return ask(c, "status", pb.AdminClient.Status, &pb.StatusRequest{})
}

// Partitions lists the partitions, without the system partition.
func (c *Cluster) Partitions() []*pb.PartitionStatus {
	c.t.Helper()
	return ask(c, "list partitions", pb.AdminClient.ListPartitions, &pb.ListPartitionsRequest{}).GetPartitions()
}

// Events returns the events so far, oldest first.
func (c *Cluster) Events() []*pb.Event {
	c.t.Helper()
	return ask(c, "events", admincall.Collected(pb.AdminClient.Events), &pb.EventsRequest{})
}

// Controller waits until there is a controller, and returns its index.
func (c *Cluster) Controller() int {
	c.t.Helper()
	index := -1
	c.Eventually("there is a controller", func() bool {
		index = c.Index(keyspace.NodeID(c.Status().GetController()))
		return index >= 0
	})
	return index
}

// Split starts a partition at a key, as an operator does.
func (c *Cluster) Split(tenant, key string) {
	c.t.Helper()
	ask(c, "split at "+key, admincall.Collected(pb.AdminClient.SplitPartition), &pb.SplitPartitionRequest{Tenant: tenant, Key: []byte(key)})
}

// WaitHealthy waits until the cluster is healthy, with no step in flight and every running
// node a ready member. The planner may begin another step at any moment afterwards.
func (c *Cluster) WaitHealthy() {
	c.t.Helper()
	c.Eventually("the cluster is healthy", func() bool {
		state := c.Status()
		for i := range c.Size() {
			listed := slices.ContainsFunc(state.GetNodes(), func(n *pb.NodeStatus) bool { return n.GetId() == uint64(c.ID(i)) })
			if n := c.Node(i); n != nil && n.Err() == nil && (!listed || !n.Ready()) {
				return false
			}
		}
		return state.GetHealthy() && len(state.GetSteps()) == 0
	})
}

// Verify fails the test unless all replicas agree and cover the key space. It
// waits for those that cannot be compared yet.
func (c *Cluster) Verify() {
	c.t.Helper()
	c.Eventually("every replica can be compared", func() bool {
		complete := true
		for _, result := range ask(c, "verify", admincall.Collected(pb.AdminClient.Verify), &pb.VerifyRequest{}) {
			if result.GetVerdict() == pb.VerifyResponse_VERDICT_FAILED {
				c.t.Fatalf("verify: partition %d: %s", result.GetPartition(), result.GetDetail())
			}
			complete = complete && result.GetVerdict() == pb.VerifyResponse_VERDICT_OK
		}
		return complete
	})
}

// Collect reads a stream to its end.
func Collect[T any](stream grpc.ServerStreamingClient[T], err error) ([]*T, error) {
	return streams.Collect(stream, err)
}

// Finish waits for the end of a long Admin call.
func Finish(stream grpc.ServerStreamingClient[pb.Progress], err error) error {
	_, err = Collect(stream, err)
	return err
}

// NodeStatus returns what the cluster says of a node, or nil if it is no member.
func (c *Cluster) NodeStatus(id keyspace.NodeID) *pb.NodeStatus {
	c.t.Helper()
	node, _ := slicex.Find(c.Status().GetNodes(), func(n *pb.NodeStatus) bool { return n.GetId() == uint64(id) })
	return node
}

// AwaitEvent returns the first event with an action whose reason holds some text.
func (c *Cluster) AwaitEvent(action, text string) *pb.Event {
	c.t.Helper()
	var found []*pb.Event
	c.Eventually(fmt.Sprintf("a %s event says %q", action, text), func() bool {
		found = slices.DeleteFunc(c.Events(), func(e *pb.Event) bool { return e.GetAction() != action || !strings.Contains(e.GetReason(), text) })
		return len(found) > 0
	})
	return found[0]
}

// WantCode fails the test unless err has a gRPC code and its message holds some text.
func WantCode(t testing.TB, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), text) {
		t.Errorf("got error %v; want %s with %q", err, code, text)
	}
}
