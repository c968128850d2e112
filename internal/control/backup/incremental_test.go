package backup_test

import (
	"bytes"
	"io"
	"maps"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/heatsink-kv/heatsink/internal/control/backup/archive"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func (c cluster) protect(tenant string, lift bool) error {
	_, err := c.Admin().ProtectTenant(c.t.Context(), &pb.ProtectTenantRequest{Tenant: tenant, Lift: lift})
	return err
}

func (c cluster) listed(tenant string) *pb.TenantStatus {
	c.t.Helper()
	page, err := c.Admin().ListTenants(c.t.Context(), &pb.ListTenantsRequest{Tenant: tenant})
	if c.must(err); len(page.GetTenants()) == 0 {
		return nil
	}
	return page.GetTenants()[0]
}

func TestAChainFollowsRearrangementsAndIsRestoredUnbilled(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	ctx := t.Context()
	c.fill()
	full, err := c.download("")
	c.must(err)

	c.Split("shop", "large/1")
	c.splitLane("hashed", 2)
	c.must(testcluster.Finish(c.Admin().MergePartition(ctx, &pb.MergePartitionRequest{Partition: c.Partitions()[0].GetId()})))
	first, saved := c.since(full)
	if saved.Stored.Keys != 0 {
		t.Errorf("splits and merges put %d keys into the backup", saved.Stored.Keys)
	}

	c.add("hashed", "count", 3) // its stripes alone change
	c.must(c.unsalt(ctx, "shop", "count"))
	_, err = c.kv.Tenant("shop").Delete(ctx, "large/1")
	c.must(err)
	_, err = c.kv.Tenant("shop").Expire(ctx, "session", 2*time.Hour)
	c.must(err)
	c.must(testcluster.Finish(c.Admin().DeleteTenant(ctx, &pb.DeleteTenantRequest{Tenant: "shop.eu"})))
	c.hash("shop.eu", 3, "")
	c.put("shop.eu", "k", "v") // the same record, in another lane
	c.put("hashed:2", "k", "numbered")
	second, _ := c.since(first)
	all := append(allTenants, "hashed:2")
	want := c.scan(all...)
	c.put("hashed", "newer", "v")
	chain := func() []io.ReaderAt {
		return []io.ReaderAt{bytes.NewReader(full), bytes.NewReader(first), bytes.NewReader(second)}
	}

	fresh := start(t, 1)
	_, err = fresh.restoreChain(archive.Selection{}, archive.RestoreOptions{}, chain()...)
	fresh.must(err)
	_, err = c.restoreChain(archive.Selection{Only: "hashed", As: "copy"}, archive.RestoreOptions{}, chain()...)
	c.must(err)
	if event := c.AwaitEvent("restore", "32 keys"); event.GetTenant() != "copy" || event.GetActor() == "" || c.AwaitEvent("backup", "5 tenants").GetActor() == "" {
		t.Errorf("the events are %v", c.Events())
	}

	c.put("later", "k", "v") // once this is billed, so is all before it
	c.Eventually("the restored tenant is listed, and the later write is billed", func() bool {
		page, err := c.Admin().TenantUsage(ctx, &pb.TenantUsageRequest{Tenant: "later"})
		return err == nil && len(page.GetTenants()) == 1 && page.GetTenants()[0].GetWrites() == 1 && c.listed("copy:2") != nil
	})
	page, err := c.Admin().TenantUsage(ctx, &pb.TenantUsageRequest{Tenant: "copy"})
	c.must(err)
	if used := page.GetTenants()[0]; used.GetReads()+used.GetWrites()+used.GetReadBytes()+used.GetWriteBytes()+used.GetRefused() > 0 {
		t.Errorf("the restore was billed: %v", used)
	}

	if got := fresh.scan(all...); !maps.Equal(got, want) {
		t.Errorf("the new cluster has %.40q, want %.40q", got, want)
	}
	got := c.scan("copy", "copy:2")
	for key, value := range want {
		if rest, ok := strings.CutPrefix(key, "hashed"); ok && got["copy"+rest] != value {
			t.Errorf("%s is %q in the copy, want %q", key, got["copy"+rest], value)
		}
	}
	if len(got) != 32 || c.listed("copy").GetLanes() != 5 || c.scan("hashed")["hashed:newer"] != "v" {
		t.Errorf("the copy is %v, with %q", c.listed("copy"), got)
	}
}

func TestAChainOfOneTenantRecordsItsDeletion(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	c.put("shop", "old", "v")
	c.put("shop:1", "old", "v")
	full, err := c.download("")
	c.must(err)
	c.must(testcluster.Finish(c.Admin().DeleteTenant(t.Context(), &pb.DeleteTenantRequest{Tenant: "shop"})))
	_, _, err = c.onlySince("shpo", full)
	testcluster.WantCode(t, err, codes.NotFound, "tenant shpo has no keys")

	last, chain := full, []io.ReaderAt{bytes.NewReader(full)}
	extend := func(tenants uint64) {
		t.Helper()
		file, saved, err := c.onlySince("shop", last)
		if c.must(err); saved.Tenants != tenants {
			t.Errorf("the backup has %d tenants, want %d", saved.Tenants, tenants)
		}
		last, chain = file, append(chain, bytes.NewReader(file))
	}
	extend(0)
	extend(0) // its base lacks the tenant too
	_, err = c.restoreChain(archive.Selection{}, archive.RestoreOptions{}, chain...)
	if c.must(err); len(c.scan("shop", "shop:1")) > 0 {
		t.Errorf("the deleted tenant is back, with %q", c.scan("shop", "shop:1"))
	}

	c.put("shop", "new", "v")
	extend(1)
	_, err = c.restoreChain(archive.Selection{Only: "shop", As: "copy"}, archive.RestoreOptions{}, chain...)
	c.must(err)
	if got := c.scan("copy", "copy:1"); !maps.Equal(got, values{"copy:new": "v"}) {
		t.Errorf("the copy of the tenant that was made again has %q", got)
	}
}

func TestSettingsAndProtectionComeBackOnlyWhereTheyAreExpected(t *testing.T) {
	t.Parallel()
	old, c := start(t, 1), start(t, 1)
	old.put("shop", "k", "v")
	old.put("shop:1", "k", "v")
	old.must(old.protect("shop", false))
	for name, value := range map[string]string{"hot-floor": "50", "cool-down": "7m", "upgrade.hold": "on"} {
		old.Set(name, value)
	}
	file, err := old.download("")
	old.must(err)
	restore := func(c cluster, selection archive.Selection, replace bool) (string, error) {
		notes, err := c.restoreChain(selection, archive.RestoreOptions{Replace: replace, Setup: pb.RestoreBegin_SETUP_IF_EMPTY}, bytes.NewReader(file))
		return strings.Join(notes, "\n"), err
	}
	settings := func(c cluster) (all string) {
		for _, name := range []string{"hot-floor", "cool-down", "upgrade.hold"} {
			listed, err := c.Admin().ListSettings(t.Context(), &pb.ListSettingsRequest{Name: name})
			c.must(err)
			all += listed.GetSettings()[0].GetValue() + " "
		}
		return all
	}

	c.Set("cool-down", "9m")
	c.hash("created", 2, "") // it has no keys
	notes, err := restore(c, archive.Selection{}, false)
	if c.must(err); settings(c) != "50 9m off " || !strings.Contains(notes, "has been set to 9m") || !c.listed("shop").GetProtected() {
		t.Errorf("the settings are %s, the tenant is %v, and the notes are %q", settings(c), c.listed("shop"), notes)
	}

	c.put("shop:1", "k", "newer")
	for _, only := range []string{"", "shop", "shop:1"} {
		_, err = restore(c, archive.Selection{Only: only}, true)
		testcluster.WantCode(t, err, codes.FailedPrecondition, "tenant shop is protected")
	}
	for _, tenant := range []keyspace.Tenant{"shop", "shop:1"} {
		err = testcluster.Finish(c.Admin().DeleteTenant(t.Context(), &pb.DeleteTenantRequest{Tenant: string(tenant)}))
		testcluster.WantCode(t, err, codes.FailedPrecondition, "tenant shop is protected")
	}
	if got := c.scan("shop", "shop:1"); !maps.Equal(got, values{"shop:k": "v", "shop:1:k": "newer"}) {
		t.Errorf("the protected tenant has %q", got)
	}

	for text, c := range map[string]cluster{"is in use": c, "the cluster that was backed up": old} {
		c.Set("hot-floor", "default")
		before := settings(c)
		notes, err = restore(c, archive.Selection{Only: "shop", As: "copy"}, false)
		if c.must(err); settings(c) != before || !strings.Contains(notes, text) || c.listed("copy").GetProtected() {
			t.Errorf("the settings are %s, the copy is %v, and the notes are %q", settings(c), c.listed("copy"), notes)
		}
	}
}

func TestProtocolOneProtectsNothing(t *testing.T) {
	t.Parallel()
	c := start(t, 1, testcluster.Configure(func(_ int, config *node.Config) { config.Seams.Build = version.Parse("1-1 old") }))
	testcluster.WantCode(t, c.protect("shop", false), codes.FailedPrecondition, "protecting a tenant needs active version 2")
}
