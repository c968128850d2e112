package backup_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/control/backup/archive"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var allTenants = []string{"empty", "hashed", "shop", "shop.eu"}

// fill gives a cluster some of everything that a backup holds.
func (c cluster) fill() {
	c.Split("hashed", "user/5")
	c.hash("hashed", 5, "/orders")
	c.hash("empty", 2, "")
	c.splitLane("hashed", 3)
	c.Split("shop", "m")
	for i := range 30 {
		c.put("hashed", fmt.Sprintf("user/%d/orders/%d", i%10, i), "order")
	}
	for i := range 3 { // more than a page
		value := make([]byte, operation.MaxValueBytes)
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(value) // so that the file is large too
		c.put("shop", fmt.Sprintf("large/%d", i), string(value))
	}
	c.put("shop", "\x00\xff", "")
	c.put("shop", "session", "open", client.TTL(time.Hour))
	c.put("shop", "gone", "expired", client.TTL(time.Nanosecond))
	c.put("shop.eu", "k", "v")
	for _, tenant := range []string{"shop", "hashed"} {
		c.add(tenant, "count", 1)
		c.must(c.salt(c.t.Context(), tenant, "count"))
		c.add(tenant, "count", 20)
	}
}

func (c cluster) want(want values) {
	c.t.Helper()
	if got := c.scan(allTenants...); !maps.Equal(got, want) {
		c.t.Fatalf("the cluster has %.40q, want %.40q", got, want)
	}
}

func TestRestore(t *testing.T) {
	t.Parallel()
	old := start(t, 3)
	old.fill()
	want, wantTenants := old.scan(allTenants...), old.tenants()
	file, err := old.download("")
	old.must(err)
	if _, has := old.backedUp()["shop:gone"]; has || want["shop:count"] != "21" {
		t.Fatalf("the count is %s; the expired key is in the backup: %t", want["shop:count"], has)
	}

	t.Run("into a cluster of another size", func(t *testing.T) {
		t.Parallel()
		c := start(t, 1)
		c.Split("hashed", "user/2")
		notes, err := c.restore(bytes.NewReader(file), "", false)
		c.must(err)
		c.want(want)
		if got := c.tenants(); len(notes) > 0 || !slices.EqualFunc(got, wantTenants, func(a, b *pb.BackupTenant) bool { return proto.Equal(a, b) }) {
			t.Errorf("the tenants are %v, want %v; notes: %q", got, wantTenants, notes)
		}
		for _, tenant := range []string{"shop", "hashed"} {
			later := old.put(tenant, "count", "after the backup")
			item, err := c.kv.Tenant(tenant).Get(t.Context(), "count")
			if c.must(err); item.Version < later+1e9 {
				t.Errorf("the restored version %d is near the old cluster's %d", item.Version, later)
			}
			unsalted, err := c.Admin().UnsaltKey(t.Context(), &pb.UnsaltKeyRequest{Tenant: tenant, Key: []byte("count")})
			if c.must(err); !unsalted.GetWasSalted() {
				t.Errorf("the operator's salt in tenant %s is gone", tenant)
			}
		}
	})

	t.Run("one tenant alone, and never over keys", func(t *testing.T) {
		t.Parallel()
		c := start(t, 1)
		_, err := c.restore(bytes.NewReader(file), "shop.eu", false)
		c.must(err)
		c.put("shop.eu", "k", "newer")
		_, err = c.restore(bytes.NewReader(file), "", false)
		testcluster.WantCode(t, err, codes.AlreadyExists, "tenant shop.eu has keys")
		if c.want(values{"shop.eu:k": "newer"}); len(c.tenants()) != 1 {
			t.Errorf("the refused restore left %v", c.tenants())
		}

		c.hash("hashed", 7, "")
		alone, err := old.download("hashed")
		c.must(err)
		notes, err := c.restore(bytes.NewReader(alone), "", false)
		if c.must(err); len(c.scan(allTenants...)) != 32 || len(notes) != 1 || !strings.Contains(notes[0], "keeps the lanes") {
			t.Errorf("with a layout of its own, the cluster has %v; notes: %q", c.scan(allTenants...), notes)
		}
	})

	t.Run("again after an interruption", func(t *testing.T) {
		t.Parallel()
		c := start(t, 1)
		c.splitLane("hashed", keyspace.FirstStripe+1)
		c.splitLane("hashed", 2)
		var partly *archive.PartlyRestored
		if _, err := c.restore(&failsLate{data: file, at: int64(len(file) / 2)}, "", false); !errors.As(err, &partly) {
			t.Fatalf("got %v", err)
		}
		// What an application did meanwhile, with a salt whose stripes are elsewhere.
		c.put("shop", "stray", "v")
		c.add("hashed", "count", 1)
		c.must(c.salt(t.Context(), "hashed", "count"))
		c.add("hashed", "count", 5)
		c.put("other", "k", "v")

		_, err := c.restore(bytes.NewReader(file), "", true)
		c.must(err)
		c.want(want)
		c.add("hashed", "count", 5) // the client still knows the stripes from before
		if got := c.scan("hashed", "other"); got["hashed:count"] != "26" || got["other:k"] != "v" {
			t.Errorf("the count is %s, and the other tenant's key %q", got["hashed:count"], got["other:k"])
		}
	})

	t.Run("bad requests", func(t *testing.T) {
		_, err := old.download("nobody")
		testcluster.WantCode(t, err, codes.NotFound, "tenant nobody has no keys")
		_, err = old.download("_system")
		testcluster.WantCode(t, err, codes.InvalidArgument, "reserved")

		begin := &pb.RestoreRequest{Step: &pb.RestoreRequest_Begin{Begin: &pb.RestoreBegin{Replace: true}}}
		records := &pb.RestoreRequest{Step: &pb.RestoreRequest_Records{Records: &pb.BackupRecords{Records: []*pb.BackupRecord{{}}}}}
		tenant := func(name string, spans ...*pb.BackupSpan) *pb.RestoreRequest {
			return &pb.RestoreRequest{Step: &pb.RestoreRequest_Tenant{Tenant: &pb.BackupTenant{Name: name, Spans: spans}}}
		}
		for text, requests := range map[string][]*pb.RestoreRequest{
			"one begin":        {tenant("new")},
			"followed by":      {begin, records},
			"reserved":         {begin, tenant("_system")},
			"lanes":            {begin, tenant("shop", new(pb.BackupSpan))},
			"key is 0 bytes":   {begin, tenant("new"), records},
			"without a finish": {begin},
		} {
			stream, err := old.Admin().Restore(t.Context())
			old.must(err)
			for _, request := range requests {
				old.must(stream.Send(request))
			}
			old.must(stream.CloseSend())
			_, err = testcluster.Collect[pb.RestoreResponse](stream, nil)
			testcluster.WantCode(t, err, codes.InvalidArgument, text)
		}
		old.want(want)
	})
}

func TestRestoresOfARestoredClusterShareNoVersions(t *testing.T) {
	t.Parallel()
	restored := func(file []byte, nodes int) cluster {
		c := start(t, nodes)
		c.hash("hashed", 2, "")
		c.Split("hashed", "m")
		c.splitLane("hashed", 2)
		c.splitLane("hashed", keyspace.FirstStripe)
		c.Split("late", "m")
		c.Split("shop", "m")
		notes, err := c.restore(bytes.NewReader(file), "", false)
		if c.must(err); len(notes) > 0 {
			t.Errorf("notes: %q", notes)
		}
		return c
	}
	first := start(t, 1)
	first.put("shop", "k", "v")
	file, err := first.download("")
	first.must(err)
	source := restored(file, 1)
	file, err = source.download("")
	source.must(err)

	var highest client.Version
	for i, c := range []cluster{source, restored(file, 1), restored(file, 3)} {
		// Most of these partitions got no key from the backup.
		var versions []client.Version
		for _, tenant := range []string{"early", "hashed", "late", "shop"} {
			for _, key := range []string{"a", "d", "z"} {
				versions = append(versions, c.put(tenant, key, "v"))
			}
		}
		if slices.Min(versions) <= highest {
			t.Errorf("cluster %d gives the versions %d, and an earlier one gave %d", i, versions, highest)
		}
		highest = slices.Max(versions)
	}
}

func TestARestoreKeepsTheSaltOfACounterThatBeginsAPartition(t *testing.T) {
	t.Parallel()
	source, c := start(t, 1), start(t, 1)
	source.add("shop", "count", 1)
	source.must(source.salt(t.Context(), "shop", "count"))
	file, err := source.download("")
	source.must(err)

	c.Split("other", "count")
	c.Split("shop", "a")
	c.Split("shop", "count")
	for _, key := range []string{"count", "count\x00"} {
		c.add("other", key, 1)
		c.must(c.salt(t.Context(), "other", key))
	}
	notes, err := c.restore(bytes.NewReader(file), "", false)
	if c.must(err); len(notes) > 0 {
		t.Errorf("notes: %q", notes)
	}
	if version := c.put("other", "new", "v"); version < 1e12 {
		t.Errorf("the counters' partition gives the version %d", version)
	}
	salted := 0
	parts, err := testcluster.Collect(c.Admin().Backup(t.Context(), new(pb.BackupRequest)))
	c.must(err)
	for _, part := range parts {
		for _, record := range part.GetRecords().GetRecords() {
			if record.GetStripes() > 0 {
				salted++
			}
		}
	}
	if salted != 3 {
		t.Errorf("%d of 3 counters are salted", salted)
	}
}

func TestReplacingManyTenantsDoesNotClearThemOneByOne(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	var tenants []string
	for i := range 12 {
		tenants = append(tenants, fmt.Sprintf("t%02d", i))
		c.put(tenants[i], "k", "backed up")
	}
	file, err := c.download("")
	c.must(err)
	c.Split("t05", "m")
	c.put("t03.new", "k", "not in the backup")
	want := c.scan(append(tenants, "t03.new")...)
	for _, tenant := range tenants {
		c.put(tenant, "a", "stray")
		c.put(tenant, "z", "stray")
	}
	c.add("t09", "count", 1)
	c.must(c.salt(t.Context(), "t09", "count"))
	epochs := func() (sum uint64) {
		for _, partition := range c.Partitions() {
			sum += partition.GetEpoch()
		}
		return sum
	}

	before := epochs()
	_, err = c.restore(bytes.NewReader(file), "", true)
	c.must(err)
	if got := c.scan(append(tenants, "t03.new")...); !maps.Equal(got, want) {
		t.Errorf("the cluster has %q, want %q", got, want)
	}
	// Each clear raises an epoch. The first listing may not have shown the split yet.
	if rise := epochs() - before; rise >= uint64(len(tenants)) {
		t.Errorf("the epochs rose by %d for %d tenants", rise, len(tenants))
	}
}

func TestProtocolOneReplacesTenantsOneByOne(t *testing.T) {
	t.Parallel()
	c := start(t, 1, testcluster.Configure(func(_ int, config *node.Config) { config.Seams.Build = version.Parse("1-1 old") }))
	c.put("a", "k", "v")
	c.put("b", "k", "v")
	file, err := c.download("")
	c.must(err)
	c.put("b", "stray", "v")
	_, err = c.restore(bytes.NewReader(file), "", true) // the leader refuses a clear of both
	if c.must(err); !maps.Equal(c.scan("a", "b"), values{"a:k": "v", "b:k": "v"}) {
		t.Errorf("the cluster has %q", c.scan("a", "b"))
	}
	c.put("b", "stray", "v")
	_, err = c.restore(bytes.NewReader(file), "b", true) // there are no numbered tenants to empty
	if c.must(err); !maps.Equal(c.scan("b"), values{"b:k": "v"}) {
		t.Errorf("the cluster has %q", c.scan("b"))
	}
}

func TestProtocolOneStoresNothingOfANumberedTenant(t *testing.T) {
	t.Parallel()
	source := start(t, 1)
	source.put("shop", "k", "v")
	source.put("shop:1", "k", "v")
	file, err := source.download("")
	source.must(err)

	c := start(t, 1, testcluster.Configure(func(_ int, config *node.Config) { config.Seams.Build = version.Parse("1-1 old") }))
	ctx, admin := t.Context(), c.Admin()
	_, restored := c.restore(bytes.NewReader(file), "", false)
	_, set := admin.SetLimit(ctx, &pb.SetLimitRequest{Limit: &pb.Limit{Tenant: "shop:1", OpsPerS: 1}})
	_, updated := admin.UpdateLimit(ctx, &pb.UpdateLimitRequest{Tenant: "shop:1", OpsPerS: new(1.0)})
	_, created := admin.CreateTenant(ctx, &pb.CreateTenantRequest{Tenant: "shop:1", Layout: pb.CreateTenantRequest_LAYOUT_HASH})
	for call, err := range map[string]error{
		"restore": restored, "set limit": set, "update limit": updated, "create": created, "salt": c.salt(ctx, "shop:1", "k"),
		"split":  testcluster.Finish(admin.SplitPartition(ctx, &pb.SplitPartitionRequest{Tenant: "shop:1"})),
		"rejoin": testcluster.Finish(admin.RejoinTenant(ctx, &pb.RejoinTenantRequest{Tenant: "shop:1"})),
		"delete": testcluster.Finish(admin.DeleteTenant(ctx, &pb.DeleteTenantRequest{Tenant: "shop:1"})),
	} {
		if err == nil || !strings.Contains(err.Error(), "a numbered tenant needs active version 2") {
			t.Errorf("%s gave %v", call, err)
		}
	}
	if got := c.scan("shop"); len(got) > 0 {
		t.Errorf("the restore that was refused wrote %q", got)
	}
	c.must(testcluster.Finish(admin.DeleteTenant(ctx, &pb.DeleteTenantRequest{Tenant: "shop"})))
}
