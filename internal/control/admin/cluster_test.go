package admin_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

// outsider returns a node that has no replica of a partition.
func outsider(c *testcluster.Cluster, p *pb.PartitionStatus) uint64 {
	for i := range c.Size() {
		if id := uint64(c.ID(i)); !slices.Contains(p.GetReplicas(), id) {
			return id
		}
	}
	return 0
}

func TestAnOperatorSplitsMovesLeadsAndMergesThroughAnyNode(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 4)
	ctx, admin, ledger := t.Context(), c.AdminAt((c.Controller()+1)%4), c.StartLedger()

	for range 2 { // the repeat changes nothing
		must(t, testcluster.Finish(admin.SplitPartition(ctx, &pb.SplitPartitionRequest{Key: []byte("m")})))
	}
	c.Split("other", "")
	c.WaitHealthy()
	parts := c.Partitions()
	if len(parts) != 3 || string(parts[1].GetStart().GetKey()) != "m" || parts[1].GetStart().GetTenant() != "default" || parts[2].GetStart().GetTenant() != "other" {
		t.Fatalf("after two splits the partitions are %v", parts)
	}

	// Leading pins a partition, so that the planner does not move it under the test.
	for _, p := range parts[:2] {
		c.Eventually("the partition is pinned", func() bool {
			leader := c.Partitions()[slices.Index(parts, p)].GetLeader()
			return testcluster.Finish(admin.LeadPartition(ctx, &pb.LeadPartitionRequest{Partition: p.GetId(), Node: leader})) == nil
		})
	}
	parts = c.Partitions()
	left, right := parts[0], parts[1]
	from, to := right.GetLeader(), outsider(c, right)
	if from == outsider(c, left) { // the merge below is to have a replica to move
		from = right.GetReplicas()[(slices.Index(right.GetReplicas(), from)+1)%3]
	}
	progress, err := testcluster.Collect(admin.MovePartition(ctx, &pb.MovePartitionRequest{Partition: right.GetId(), From: from, To: to}))
	if right = c.Partitions()[1]; err != nil || len(progress) < 4 || slices.Contains(right.GetReplicas(), from) || !slices.Contains(right.GetReplicas(), to) {
		t.Fatalf("after a move from %d to %d the partition is %v (progress: %v, error: %v)", from, to, right, progress, err)
	}
	follower := right.GetReplicas()[(slices.Index(right.GetReplicas(), right.GetLeader())+1)%3]
	must(t, testcluster.Finish(admin.LeadPartition(ctx, &pb.LeadPartitionRequest{Partition: right.GetId(), Node: follower})))
	if got := c.Partitions()[1].GetLeader(); got != follower {
		t.Errorf("node %d leads; want node %d", got, follower)
	}

	for range 2 { // the repeat must not absorb the third partition
		must(t, testcluster.Finish(admin.MergePartition(ctx, &pb.MergePartitionRequest{Partition: left.GetId(), Right: right.GetId()})))
	}
	if parts = c.Partitions(); len(parts) != 2 || parts[0].GetId() != left.GetId() {
		t.Errorf("after the merge the partitions are %v", parts)
	}
	c.AwaitEvent("move-replica", "asked to merge it")
	explained, err := admin.Explain(ctx, &pb.ExplainRequest{Key: []byte("z/count")})
	if err != nil || explained.GetPartition().GetId() != left.GetId() || !slices.ContainsFunc(explained.GetEvents(), func(e *pb.Event) bool { return e.GetAction() == "merge" }) {
		t.Errorf("the key is explained as %v (error: %v)", explained, err)
	}
	ledger.Check()
	c.Verify()
}

func TestBadAndUnsafeCommandsAreRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	ctx, admin, finish, second := t.Context(), c.AdminAt((c.Controller()+1)%3), testcluster.Finish, durationpb.New(time.Second)
	elsewhere := metadata.AppendToOutgoingContext(ctx, rpc.ClusterHeader, "another")
	for _, test := range []struct {
		err  error
		code codes.Code
		text string
	}{
		{errorOf(admin.Init(ctx, &pb.InitRequest{})), codes.AlreadyExists, "already belongs"},
		{errorOf(admin.Status(elsewhere, &pb.StatusRequest{})), codes.PermissionDenied, `not "another"`},
		{finish(admin.DrainNode(ctx, &pb.DrainNodeRequest{})), codes.InvalidArgument, "node is 0"},
		{finish(admin.DrainNode(ctx, &pb.DrainNodeRequest{Node: 9})), codes.NotFound, "no node 9"},
		{finish(admin.DrainNode(ctx, &pb.DrainNodeRequest{Node: 2})), codes.FailedPrecondition, "add a node first"},
		{finish(admin.RemoveNode(ctx, &pb.RemoveNodeRequest{Node: 9})), codes.NotFound, "no node 9"},
		{finish(admin.RemoveNode(ctx, &pb.RemoveNodeRequest{Node: 2})), codes.FailedPrecondition, "add a node first"},
		{finish(admin.SplitPartition(ctx, &pb.SplitPartitionRequest{Tenant: "_system"})), codes.InvalidArgument, "reserved"},
		{finish(admin.SplitPartition(ctx, &pb.SplitPartitionRequest{Key: make([]byte, 4097)})), codes.InvalidArgument, "4096"},
		{finish(admin.MergePartition(ctx, &pb.MergePartitionRequest{Partition: 1})), codes.FailedPrecondition, "system partition"},
		{finish(admin.MergePartition(ctx, &pb.MergePartitionRequest{Partition: 2})), codes.FailedPrecondition, "last one"},
		{finish(admin.MergePartition(ctx, &pb.MergePartitionRequest{Partition: 2, Right: 1})), codes.FailedPrecondition, "not the right neighbour"},
		{finish(admin.MergePartition(ctx, &pb.MergePartitionRequest{Partition: 9})), codes.NotFound, "no partition 9"},
		{finish(admin.MovePartition(ctx, &pb.MovePartitionRequest{Partition: 2, From: 1, To: 1})), codes.InvalidArgument, "must differ"},
		{finish(admin.MovePartition(ctx, &pb.MovePartitionRequest{Partition: 2, From: 1, To: 2})), codes.FailedPrecondition, "already has a replica"},
		{finish(admin.MovePartition(ctx, &pb.MovePartitionRequest{Partition: 2, From: 9, To: 2})), codes.NotFound, "no node 9"},
		{finish(admin.LeadPartition(ctx, &pb.LeadPartitionRequest{Partition: 2, Node: 9})), codes.NotFound, "no node 9"},
		{errorOf(admin.Explain(ctx, &pb.ExplainRequest{})), codes.InvalidArgument, "key is 0 bytes"},
		{errorOf(admin.SetSetting(ctx, &pb.SetSettingRequest{Name: "heat"})), codes.NotFound, "hot-floor"},
		{errorOf(admin.SetSetting(ctx, &pb.SetSettingRequest{Name: "adaptive", Value: "yes"})), codes.InvalidArgument, "on, observe or off"},
		{errorOf(admin.CacheKey(ctx, &pb.CacheKeyRequest{Key: []byte("k"), Duration: second})), codes.InvalidArgument, "staleness is 0s"},
		{errorOf(admin.CacheKey(ctx, &pb.CacheKeyRequest{Key: []byte("k"), Staleness: second, Duration: durationpb.New(25 * time.Hour)})), codes.InvalidArgument, "at most 24h"},
	} {
		testcluster.WantCode(t, test.err, test.code, test.text)
	}
	if state := c.Status(); !state.GetHealthy() || slices.ContainsFunc(state.GetNodes(), func(n *pb.NodeStatus) bool { return n.GetState() != "live" }) {
		t.Errorf("the refused commands left %v", state)
	}

	controller := c.Controller()
	down, last := (controller+1)%3, (controller+2)%3
	c.Crash(down)
	c.Eventually("the node is down", func() bool { return c.NodeStatus(c.ID(down)).GetState() == "down" })
	if state := c.Status(); state.GetHealthy() || state.GetUnderReplicated() != 2 {
		t.Errorf("with a node down the status is %v", state)
	}
	admin = c.AdminAt(last)
	testcluster.WantCode(t, finish(admin.RemoveNode(ctx, &pb.RemoveNodeRequest{Node: uint64(c.ID(last))})), codes.FailedPrecondition, "a majority of partition")
	testcluster.WantCode(t, finish(admin.LeadPartition(ctx, &pb.LeadPartitionRequest{Partition: 2, Node: uint64(c.ID(down))})), codes.FailedPrecondition, "is down")
	results, err := testcluster.Collect(admin.Verify(ctx, &pb.VerifyRequest{}))
	if err != nil || len(results) != 3 || results[1].GetVerdict() != pb.VerifyResponse_VERDICT_INCOMPLETE {
		t.Errorf("with a node down, verify gives %v (error: %v)", results, err)
	}

	c.Crash(controller)
	state, err := admin.Status(ctx, &pb.StatusRequest{})
	if err != nil || state.GetHealthy() || state.GetController() != 0 || len(state.GetNodes()) != 3 || state.GetUnavailable() != 2 || !strings.Contains(state.GetProblems()[0], "no controller") {
		t.Errorf("the last node's status is %v (error: %v)", state, err)
	}
	hasty, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	testcluster.WantCode(t, errorOf(admin.Hot(hasty, &pb.HotRequest{})), codes.Unavailable, "no controller")
}

func TestFollowedEventsGoOnAcrossControllers(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	controller := c.Controller()
	ctx, cancel := context.WithTimeout(t.Context(), testcluster.Timeout)
	defer cancel()
	stream, err := c.AdminAt((controller+1)%3).Events(ctx, &pb.EventsRequest{Follow: true, Limit: 1})
	must(t, err)
	last, err := stream.Recv()
	must(t, err)

	c.Crash(controller)
	c.Set("hot-floor", "77")
	for last.GetAction() != "config" {
		event, err := stream.Recv()
		if err != nil || event.GetSequence() != last.GetSequence()+1 {
			t.Fatalf("after %v came %v (error: %v)", last, event, err)
		}
		last = event
	}
	if !strings.Contains(last.GetReason(), "from 500 to 77") || c.Index(keyspace.NodeID(c.Status().GetController())) == controller {
		t.Errorf("the event is %v, and the status %v", last, c.Status())
	}
}

func TestAnOperatorsCacheEndsByItself(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	ctx, kv, key := t.Context(), pb.NewKVClient(c.Conn((c.Controller()+1)%3)), []byte("banner")
	must(t, errorOf(kv.Put(ctx, &pb.PutRequest{Key: key, Value: []byte("v")})))
	cached := func() bool {
		got, err := kv.Get(ctx, &pb.GetRequest{Key: key})
		must(t, err)
		return got.GetAge() != nil
	}
	permit := func(d time.Duration) {
		must(t, errorOf(c.Admin().CacheKey(ctx, &pb.CacheKeyRequest{Key: key, Staleness: durationpb.New(time.Minute), Duration: durationpb.New(d)})))
	}
	permit(time.Hour)
	c.Eventually("a read is answered from the cache", cached)
	permit(time.Millisecond)
	if event := c.AwaitEvent("cache", "is over"); string(event.GetKey()) != "banner" {
		t.Errorf("the event is %v", event)
	}
	c.Eventually("reads are linearizable again", func() bool { return !cached() })
}
