package controller_test

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestFiveReplicasRespectATenantsNodesAndADrain(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 6)
	ctx, admin := t.Context(), c.Admin()
	must := func(_ []*pb.Progress, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	wantRefused := func(err error, why string) {
		t.Helper()
		if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), why) {
			t.Fatalf("the error is %v, want a refusal with %q", err, why)
		}
	}
	isolate, drain := admincall.Collected(pb.AdminClient.IsolateTenant), admincall.Collected(pb.AdminClient.DrainNode)
	if _, err := c.Client().Tenant("shop").Put(ctx, "melon", nil); err != nil {
		t.Fatal(err)
	}
	own := &pb.IsolateTenantRequest{Tenant: "shop", Nodes: []uint64{1, 2, 3}}
	must(isolate(admin, ctx, own))
	_, err := admin.SetSetting(ctx, &pb.SetSettingRequest{Name: "replicas", Value: "5"})
	wantRefused(err, "while tenant shop has")

	must(admincall.Collected(pb.AdminClient.RejoinTenant)(admin, ctx, &pb.RejoinTenantRequest{Tenant: "shop"}))
	must(drain(admin, ctx, &pb.DrainNodeRequest{Node: 6}))
	c.Set("replicas", "5")
	c.Eventually("five nodes have every partition", func() bool {
		s, _ := admin.Status(ctx, &pb.StatusRequest{})
		return s.GetHealthy() && s.GetReplicas() == 5 &&
			!slices.ContainsFunc(s.GetNodes()[:5], func(n *pb.NodeStatus) bool { return !n.GetSystem() || n.GetReplicas() != s.GetPartitions() })
	})
	_, err = isolate(admin, ctx, own)
	wantRefused(err, "need 5 nodes")
	_, err = drain(admin, ctx, &pb.DrainNodeRequest{Node: 5})
	wantRefused(err, "or set replicas to 3")

	c.Set("replicas", "3")
	must(drain(admin, ctx, &pb.DrainNodeRequest{Node: 5}))
	set, err := admin.SetSetting(ctx, &pb.SetSettingRequest{Name: "replicas", Value: "5"})
	if !strings.Contains(set.GetNote(), "only 4 of the 5 replicas") {
		t.Errorf("with two of six nodes drained, the note is %q (error: %v)", set.GetNote(), err)
	}
}
