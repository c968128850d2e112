package node_test

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func awaitStop(t *testing.T, c *testcluster.Cluster, i int, reason string) {
	t.Helper()
	c.Eventually("the node stops by itself", func() bool { return c.Node(i).Err() != nil })
	if err := c.Node(i).Err(); !strings.Contains(err.Error(), reason) || c.Node(i).Ready() {
		t.Errorf("the node stopped with %q; want %q", err, reason)
	}
}

func TestNodesWaitForOneInitAndManyInitsFoundOneCluster(t *testing.T) {
	t.Parallel()
	c := testcluster.Boot(t, 3)
	ctx, health := t.Context(), healthpb.NewHealthClient(c.Conn(1))
	_, err := pb.NewKVClient(c.Conn(1)).Get(ctx, &pb.GetRequest{Key: []byte("k")})
	testcluster.WantCode(t, err, codes.Unavailable, "kvctl init")
	_, err = c.AdminAt(1).Status(ctx, &pb.StatusRequest{})
	testcluster.WantCode(t, err, codes.Unavailable, "kvctl init")
	if got, err := health.Check(ctx, &healthpb.HealthCheckRequest{}); got.GetStatus() != healthpb.HealthCheckResponse_NOT_SERVING {
		t.Errorf("before init, health is %v (error: %v)", got, err)
	}

	c.Stop(2)
	_, err = c.AdminAt(1).Init(ctx, &pb.InitRequest{})
	testcluster.WantCode(t, err, codes.FailedPrecondition, c.Address(2)+" does not answer")
	c.Restart(2)

	var inits sync.WaitGroup
	outcomes := make([]codes.Code, 4)
	for i := range outcomes {
		inits.Go(func() {
			_, err := c.AdminAt(i%2).Init(ctx, &pb.InitRequest{})
			outcomes[i] = status.Code(err)
		})
	}
	inits.Wait()
	if slices.Sort(outcomes); !slices.Equal(outcomes, []codes.Code{codes.OK, codes.AlreadyExists, codes.AlreadyExists, codes.AlreadyExists}) {
		t.Errorf("four inits ended with %v", outcomes)
	}
	c.WaitHealthy()
	if c.ID(0) != 1 || c.ID(1) != 2 || c.ID(2) != 3 {
		t.Errorf("the ids are %d, %d and %d; want the order of --join", c.ID(0), c.ID(1), c.ID(2))
	}
	c.Eventually("health says serving", func() bool {
		got, _ := health.Check(ctx, &healthpb.HealthCheckRequest{})
		return got.GetStatus() == healthpb.HealthCheckResponse_SERVING
	})

	// Nobody can take a member's address without listening there.
	_, err = peerpb.NewMembershipClient(c.Conn(1)).Join(ctx, &peerpb.JoinRequest{Token: "mistake", Address: c.Address(2), Build: version.This.Proto()})
	testcluster.WantCode(t, err, codes.FailedPrecondition, "--advertise")
}

func TestAFounderGrowsToThreeReplicasAndNeverRunsASecondCluster(t *testing.T) {
	t.Parallel()
	var alone atomic.Bool
	alone.Store(true)
	c := testcluster.Boot(t, 1, testcluster.Configure(func(i int, config *node.Config) {
		if i == 0 && alone.Load() {
			config.Join = nil
		}
	}))
	c.WaitHealthy()
	ledger, cluster := c.StartLedger(), c.Status().GetClusterId()
	c.Add()
	c.Add()
	c.WaitHealthy()
	if replicas := c.Partitions()[0].GetReplicas(); len(replicas) != 3 {
		t.Fatalf("the replicas are on %v", replicas)
	}
	ledger.Check()

	// It comes back empty, and its peers find it only after it has founded a cluster.
	c.Wipe(0)
	c.Isolate(0)
	c.Restart(0)
	c.Eventually("it founds a cluster", func() bool { return c.Node(0).Ready() })
	c.Heal()
	awaitStop(t, c, 0, "`kvctl backup`")

	// Found at once, it founds nothing, and its disk is still good for a join.
	c.Wipe(0)
	c.Restart(0)
	awaitStop(t, c, 0, "start it with --join")
	c.Stop(0)
	alone.Store(false)
	c.Restart(0)
	c.WaitHealthy()
	if state, err := c.AdminAt(0).Status(t.Context(), &pb.StatusRequest{}); state.GetClusterId() != cluster || c.ID(0) != 4 {
		t.Errorf("it is node %d of %v (error: %v); want node 4 of %s", c.ID(0), state, err, cluster)
	}
	ledger.Check()
}

func TestADisplacedFounderSaysHowToKeepItsKeysAndThatWorks(t *testing.T) {
	t.Parallel()
	var alone atomic.Bool
	c := testcluster.Start(t, 3, testcluster.Configure(func(_ int, config *node.Config) {
		if alone.Load() {
			config.Join = nil
		}
	}))
	alone.Store(true)
	c.Wipe(0)
	c.Isolate(0)
	c.Restart(0)
	c.Eventually("it founds a cluster", func() bool { return c.Node(0).Ready() })
	if _, err := pb.NewKVClient(c.Conn(0)).Put(t.Context(), &pb.PutRequest{Key: []byte("only-here"), Value: []byte("v")}); err != nil {
		t.Fatal(err)
	}
	c.Heal()
	awaitStop(t, c, 0, "first start this node with another --listen and --advertise address, and run `kvctl backup`")

	c.Stop(0)
	c.Readdress(0)
	c.Restart(0)
	c.Eventually("it serves at the other address", func() bool { return c.Node(0).Ready() })
	parts, err := testcluster.Collect(c.AdminAt(0).Backup(t.Context(), &pb.BackupRequest{}))
	if err != nil || !slices.ContainsFunc(parts, func(part *pb.BackupResponse) bool { return strings.Contains(part.String(), "only-here") }) {
		t.Errorf("the backup lacks the key: %v (error: %v)", parts, err)
	}
}

func TestANodeWithAnEmptyDiskJoinsAsANewOneAndReplacesItself(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	ledger := c.StartLedger()
	c.Wipe(0)
	c.Restart(0)
	_, err := c.AdminAt(1).Init(t.Context(), &pb.InitRequest{})
	testcluster.WantCode(t, err, codes.AlreadyExists, "already")
	c.AwaitEvent("join", "address of node 1")
	c.Eventually("the old self is gone, long before dead-after", func() bool { return c.NodeStatus(1) == nil })
	c.WaitHealthy()
	if replicas := c.Partitions()[0].GetReplicas(); !slices.Equal(replicas, []uint64{2, 3, 4}) {
		t.Errorf("the replicas are on %v", replicas)
	}
	ledger.Check()
	c.Verify()
}

func TestANodeThatWasRemovedWhileDownSaysSoAndItsIdIsNotReused(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	c.Stop(2)
	c.AwaitEvent("node-down", "")
	if err := testcluster.Finish(c.Admin().RemoveNode(t.Context(), &pb.RemoveNodeRequest{Node: 3})); err != nil {
		t.Fatal(err)
	}
	c.Restart(2)
	awaitStop(t, c, 2, "node 3 was removed")
	awaitStop(t, c, 2, "Keep data until")
	if id := c.ID(c.Add()); id != 4 {
		t.Errorf("the next node has id %d", id)
	}
}

func TestDataIsServedFromDiskWhileTheSystemPartitionIsDown(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 5)
	ctx := t.Context()
	// Put the system partition on nodes 1 to 3, and the data on 3 to 5.
	for partition, nodes := range map[uint64][]uint64{1: {1, 2, 3}, 2: {3, 4, 5}} {
		c.Eventually("the partition is in place", func() bool {
			var extra, missing []uint64
			for _, n := range c.Status().GetNodes() {
				has := partition == 1 && n.GetSystem() || partition == 2 && n.GetReplicas() > 0
				if wanted := slices.Contains(nodes, n.GetId()); has && !wanted {
					extra = append(extra, n.GetId())
				} else if wanted && !has {
					missing = append(missing, n.GetId())
				}
			}
			if len(extra) > 0 && len(missing) > 0 {
				_ = testcluster.Finish(c.Admin().MovePartition(ctx, &pb.MovePartitionRequest{Partition: partition, From: extra[0], To: missing[0]}))
			}
			return len(extra)+len(missing) == 0
		})
	}
	c.Set("cool-down", "1h")
	before := c.StartLedger()
	c.WaitHealthy()
	before.Check()

	c.Crash(0, 1, 2, 3, 4)
	c.Restart(3)
	c.Restart(4)
	c.Eventually("both nodes are ready", func() bool { return c.Node(3).Ready() && c.Node(4).Ready() })
	before.Check()
	if _, err := c.Client().Tenant("shop").Put(ctx, "still", []byte("working")); err != nil {
		t.Error(err)
	}

	c.Restart(0)
	c.Restart(1)
	c.Controller()
	if got, err := c.Admin().ListSettings(ctx, &pb.ListSettingsRequest{Name: "cool-down"}); err != nil || got.GetSettings()[0].GetValue() != "1h" {
		t.Errorf("after the outage the setting is %v (error: %v)", got, err)
	}
}
