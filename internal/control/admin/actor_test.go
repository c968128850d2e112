package admin_test

import (
	"context"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var (
	// lookingCalls change nothing.
	lookingCalls = []string{"Status", "ListPartitions", "Hot", "Slow", "Events", "Explain", "HeatMap", "ListSettings", "ListTenants", "TenantUsage", "ListLimits", "ListTokens"}
	// callsTestedElsewhere need a cluster in a special state, so their own tests look for the actor.
	callsTestedElsewhere = []string{
		"Init", "Verify", "Recover", "Backup", "Restore", "ProtectTenant", "CreateToken", "RotateToken", "RevokeToken",
	}
)

func TestEveryChangeIsAnEventThatNamesItsCaller(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 4)
	ctx, finish, minute, key := t.Context(), testcluster.Finish, durationpb.New(time.Minute), []byte("count")
	entry := (c.Controller() + 1) % 4 // so that calls are forwarded
	var address atomic.Value
	conn, err := grpc.NewClient(rpc.Target(c.Address(entry)), append(rpc.DialOptions(), grpc.WithContextDialer(func(ctx context.Context, to string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", to)
		if err == nil {
			address.Store(conn.LocalAddr().String())
		}
		return conn, err
	}))...)
	must(t, err)
	defer func() { _ = conn.Close() }()
	admin := pb.NewAdminClient(conn)
	must(t, errorOf(c.Client().Tenant("").Increment(ctx, string(key), 1)))

	called, seen := slices.Concat(lookingCalls, callsTestedElsewhere), c.AwaitEvent("init", "founded").GetSequence()
	leaves := func(method string, err error, actions ...string) {
		t.Helper()
		must(t, err)
		called = append(called, method)
		events := c.Events()
		for _, e := range events {
			if asked := strings.HasPrefix(e.GetReason(), "An operator"); e.GetSequence() > seen && asked && e.GetActor() != address.Load() {
				t.Errorf("%s left an event that does not name %s: %v", method, address.Load(), e)
			}
		}
		if !slices.ContainsFunc(events, func(e *pb.Event) bool {
			return e.GetSequence() > seen && slices.Contains(actions, e.GetAction()) && e.GetActor() == address.Load()
		}) {
			t.Errorf("%s left no event %v by %s", method, actions, address.Load())
		}
		seen = events[len(events)-1].GetSequence()
	}

	leaves("SetSetting", errorOf(admin.SetSetting(ctx, &pb.SetSettingRequest{Name: "cool-down", Value: "10m"})), "config")
	leaves("CacheKey", errorOf(admin.CacheKey(ctx, &pb.CacheKeyRequest{Key: []byte("k"), Staleness: minute, Duration: minute})), "cache")
	set, err := admin.SetLimit(ctx, &pb.SetLimitRequest{Limit: &pb.Limit{Tenant: "shop", OpsPerS: 10}})
	leaves("SetLimit", err, "limit")
	leaves("UpdateLimit", errorOf(admin.UpdateLimit(ctx, &pb.UpdateLimitRequest{Tenant: "shop", OpsPerS: new(20.0)})), "limit")
	leaves("RemoveLimit", errorOf(admin.RemoveLimit(ctx, &pb.RemoveLimitRequest{Id: set.GetLimit().GetId()})), "limit")
	leaves("SaltKey", errorOf(admin.SaltKey(ctx, &pb.SaltKeyRequest{Key: key, Stripes: 2})), "salt")
	leaves("UnsaltKey", errorOf(admin.UnsaltKey(ctx, &pb.UnsaltKeyRequest{Key: key})), "unsalt")
	leaves("UnsaltKey", errorOf(admin.UnsaltKey(ctx, &pb.UnsaltKeyRequest{Key: []byte("plain")})), "pin")
	leaves("CreateTenant", errorOf(admin.CreateTenant(ctx, &pb.CreateTenantRequest{Tenant: "a", Layout: pb.CreateTenantRequest_LAYOUT_HASH, Lanes: 2})), "bucket")

	first := c.Partitions()[0]
	leaves("LeadPartition", finish(admin.LeadPartition(ctx, &pb.LeadPartitionRequest{Partition: first.GetId(), Node: first.GetReplicas()[0]})), "move-leader", "pin")
	first = c.Partitions()[0]
	leaves("MovePartition", finish(admin.MovePartition(ctx, &pb.MovePartitionRequest{Partition: first.GetId(), From: first.GetReplicas()[0], To: outsider(c, first)})), "move-replica")
	leaves("SplitPartition", finish(admin.SplitPartition(ctx, &pb.SplitPartitionRequest{Tenant: "a", Key: []byte("m")})), "split")
	c.WaitHealthy()
	leaves("MergePartition", finish(admin.MergePartition(ctx, &pb.MergePartitionRequest{Partition: first.GetId()})), "merge")

	// The moves of a drain are the planner's, and the end of a removal is the controller's.
	replicas := c.Partitions()[0].GetReplicas()
	leaving := replicas[slices.IndexFunc(replicas, func(id uint64) bool { return id != uint64(c.ID(entry)) && id != uint64(c.ID(c.Controller())) })]
	before := seen
	leaves("DrainNode", finish(admin.DrainNode(ctx, &pb.DrainNodeRequest{Node: leaving})), "drain")
	leaves("RemoveNode", finish(admin.RemoveNode(ctx, &pb.RemoveNodeRequest{Node: leaving})), "drain")
	for _, action := range []string{"move-replica", "remove-node"} {
		c.Eventually("the caller is named in a "+action, func() bool {
			return slices.ContainsFunc(c.Events(), func(e *pb.Event) bool {
				return e.GetSequence() > before && e.GetAction() == action && e.GetActor() == address.Load()
			})
		})
	}
	leaves("IsolateTenant", finish(admin.IsolateTenant(ctx, &pb.IsolateTenantRequest{Tenant: "shop"})), "isolate")
	leaves("RejoinTenant", finish(admin.RejoinTenant(ctx, &pb.RejoinTenantRequest{Tenant: "shop"})), "rejoin")
	leaves("DeleteTenant", finish(admin.DeleteTenant(ctx, &pb.DeleteTenantRequest{Tenant: "shop"})), "delete")
	leaves("ResetClock", errorOf(admin.ResetClock(ctx, &pb.ResetClockRequest{})), "clock")

	methods := pb.File_heatsink_v1_admin_proto.Services().ByName("Admin").Methods()
	for i := range methods.Len() {
		if method := string(methods.Get(i).Name()); !slices.Contains(called, method) {
			t.Errorf("nothing checks that %s leaves an event which names its caller", method)
		}
	}
	claim := metadata.AppendToOutgoingContext(ctx, auth.ActorHeader, "somebody-else")
	testcluster.WantCode(t, errorOf(admin.SetSetting(claim, &pb.SetSettingRequest{Name: "cool-down", Value: "11m"})), codes.PermissionDenied, "own nodes")
}
