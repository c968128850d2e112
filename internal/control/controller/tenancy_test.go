package controller_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func tenantStatus(t *testing.T, c *testcluster.Cluster, name string) *pb.TenantStatus {
	list, _ := c.Admin().ListTenants(t.Context(), &pb.ListTenantsRequest{Tenant: name})
	if len(list.GetTenants()) == 0 {
		return nil
	}
	return list.GetTenants()[0]
}

func TestABigTenantIsIsolatedAndRejoinsWithNoCommandGiven(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3, testcluster.Setting("hot-floor", "30"), testcluster.Setting("cool-down", "2s"))
	kv := c.Client()
	stop := c.Repeat(8, 10*time.Millisecond, func(ctx context.Context, caller, round int) error {
		tenant := "shop"
		if round%5 == 0 {
			tenant = []string{"sho", "shop.eu"}[caller%2]
		}
		_, err := kv.Tenant(tenant).Put(ctx, fmt.Sprint((round*7919+caller*104729)%1000), nil)
		return err
	})
	if event := c.AwaitEvent("isolate", "partitions of its own"); event.GetDiagnosis() != "big-tenant" || event.GetTenant() != "shop" {
		t.Errorf("the event is %v", event)
	}
	c.Eventually("its neighbours are in other partitions", func() bool {
		p := explain(t, c, "shop", "0").GetPartition()
		return p.GetStart().GetTenant() == "shop" && explain(t, c, "shop", "999").GetPartition().GetId() != explain(t, c, "shop.eu", "0").GetPartition().GetId()
	})
	c.Eventually("hot shows it", func() bool {
		hot, _ := c.Admin().Hot(t.Context(), &pb.HotRequest{})
		return slices.ContainsFunc(hot.GetTenants(), func(row *pb.HotTenant) bool {
			return row.GetTenant() == "shop" && row.GetHeat().GetDiagnosis() == "big-tenant" && row.GetHeat().GetRemedy() == "isolate"
		})
	})
	explained := explain(t, c, "shop", "5")
	if !strings.Contains(strings.Join(explained.GetReasons(), " "), "isolated") ||
		!slices.ContainsFunc(explained.GetEvents(), func(e *pb.Event) bool { return e.GetAction() == "isolate" }) {
		t.Errorf("explain says %v", explained)
	}
	stop()
	c.AwaitEvent("rejoin", "shares partitions and nodes again")
	c.Eventually("the partitions have merged", func() bool { return len(c.Partitions()) == 1 })
}

func TestAnOperatorsNodesOutlastTheController(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 6, testcluster.Setting("adaptive", "off"))
	ctx, ledger := t.Context(), c.StartLedger()
	isolate := func(tenant string, nodes ...uint64) error {
		return testcluster.Finish(c.Admin().IsolateTenant(ctx, &pb.IsolateTenantRequest{Tenant: tenant, Nodes: nodes}))
	}
	testcluster.WantCode(t, isolate(""), codes.InvalidArgument, "empty")
	testcluster.WantCode(t, isolate("_system"), codes.InvalidArgument, "")
	testcluster.WantCode(t, isolate("default", 4, 4, 5), codes.InvalidArgument, "need 3")
	testcluster.WantCode(t, isolate("default", 4, 5, 9), codes.NotFound, "no node 9")
	testcluster.WantCode(t, isolate("default", 3, 4, 5, 6), codes.FailedPrecondition, "leave them 2")
	own := []uint64{2, 4, 6}
	if err := isolate("default", 6, 2, 4); err != nil {
		t.Fatal(err)
	}
	if err := isolate("default"); err != nil { // naming no nodes keeps those named before
		t.Fatal(err)
	}
	testcluster.WantCode(t, isolate("other", 1, 2, 3), codes.FailedPrecondition, "tenant default's own")
	partitions := c.Partitions()
	for i, want := range [][]uint64{{1, 3, 5}, own, {1, 3, 5}} {
		if len(partitions) != 3 || !slices.Equal(partitions[i].GetReplicas(), want) {
			t.Fatalf("the partitions are %v", partitions)
		}
	}
	err := testcluster.Finish(c.Admin().MergePartition(ctx, &pb.MergePartitionRequest{Partition: partitions[0].GetId()}))
	testcluster.WantCode(t, err, codes.FailedPrecondition, "edge of tenant default")

	controller := c.Controller()
	c.Crash(controller)
	c.Restart(controller)
	c.WaitHealthy()
	if got := tenantStatus(t, c, "default"); !slices.Equal(got.GetNodes(), own) || got.GetPin() != pb.TenantPin_TENANT_PIN_ISOLATED {
		t.Errorf("the tenant is %v", got)
	}

	c.Set("adaptive", "on")
	c.Set("cool-down", "1s")
	ledger.Check()
	if err := testcluster.Finish(c.Admin().RejoinTenant(ctx, &pb.RejoinTenantRequest{Tenant: "default"})); err != nil {
		t.Fatal(err)
	}
	c.Eventually("the partitions have merged", func() bool { return len(c.Partitions()) == 1 })
	c.Verify()
}

func TestDeletingATenantLeavesItsNeighboursAndItsTotals(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	ctx, kv := t.Context(), c.Client()
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c.Split("shop", "m")
	for _, tenant := range []string{"sho", "shop", "shop.eu"} {
		for _, key := range []string{"apple", "pear", "count"} {
			must(kv.Tenant(tenant).Put(ctx, key, []byte("1")))
		}
	}
	must(c.Admin().SaltKey(ctx, &pb.SaltKeyRequest{Tenant: "shop", Key: []byte("count")}))
	must(c.Admin().SetLimit(ctx, &pb.SetLimitRequest{Limit: &pb.Limit{Tenant: "shop", OpsPerS: 1000}}))
	must(nil, testcluster.Finish(c.Admin().IsolateTenant(ctx, &pb.IsolateTenantRequest{Tenant: "shop"})))
	c.Eventually("its keys are counted", func() bool { return tenantStatus(t, c, "shop").GetKeys() == 3 })

	for range 2 {
		must(nil, testcluster.Finish(c.Admin().DeleteTenant(ctx, &pb.DeleteTenantRequest{Tenant: "shop"})))
	}
	for tenant, want := range map[string]int{"sho": 3, "shop": 0, "shop.eu": 3} {
		keys := 0
		for item, err := range kv.Tenant(tenant).Scan(ctx) {
			must(item, err)
			keys++
		}
		if keys != want {
			t.Errorf("tenant %s has %d keys, want %d", tenant, keys, want)
		}
	}
	c.Eventually("it is not listed", func() bool {
		list, _ := c.Admin().ListTenants(ctx, &pb.ListTenantsRequest{})
		return len(list.GetTenants()) == 2 && !list.GetIncomplete()
	})
	if limits, err := c.Admin().ListLimits(ctx, &pb.ListLimitsRequest{}); err != nil || len(limits.GetLimits()) > 0 {
		t.Errorf("the limits are %v (%v)", limits, err)
	}
	c.Eventually("its writes are still on its account", func() bool {
		used, _ := c.Admin().TenantUsage(ctx, &pb.TenantUsageRequest{Tenant: "shop"})
		return len(used.GetTenants()) == 1 && used.GetTenants()[0].GetWrites() == 3 && used.GetTenants()[0].GetStoredBytes() == 0
	})
	c.Verify()
}
