package backup_test

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestABackupOfOneTenantHasItsNumberedTenantsAndNoOthers(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	c.hash("shop.y", 2, "")
	c.hash("shop:3", 2, "")
	for _, tenant := range []string{"shop", "shop.x", "shop2", "shop2:1", "shop:1", "shop:15", "shop:9", "shops", "redis:4"} {
		c.put(tenant, "k", "v")
	}
	for _, splitAt := range []string{"", "shop:15", "shop.x", "shop2"} {
		if splitAt != "" {
			c.Split(splitAt, "a")
		}
		for only, want := range map[string][]string{
			"shop": {"shop", "shop:1", "shop:15", "shop:3", "shop:9"}, "shop:1": {"shop:1"}, "redis": {"redis:4"},
		} {
			parts, err := testcluster.Collect(c.Admin().Backup(t.Context(), &pb.BackupRequest{Only: only}))
			c.must(err)
			var got []string
			for _, part := range parts {
				if part.GetTenant() != nil {
					got = append(got, part.GetTenant().GetName())
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("after a split at %q, a backup of %s has %q, want %q", splitAt, only, got, want)
			}
		}
	}
}

func TestARestoreOfOneTenantCoversItsNumberedTenants(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	tenants := []string{"shop", "shop:1", "shop:10", "shop2", "shop:2"}
	for _, tenant := range tenants[:4] {
		c.put(tenant, "k", "old")
	}
	for _, story := range []struct {
		saved, only string
		changed     values
	}{
		{"", "shop", values{"shop:k": "old", "shop:1:k": "old", "shop:10:k": "old", "shop:2:k": ""}},
		{"shop", "shop", values{"shop:k": "old", "shop:1:k": "old", "shop:10:k": "old", "shop:2:k": ""}},
		{"shop", "shop:1", values{"shop:1:k": "old"}},
		{"shop:1", "shop", values{"shop:1:k": "old"}}, // this file says nothing of the others
	} {
		file, err := c.download(story.saved)
		c.must(err)
		whole, err := c.download("")
		c.must(err)
		for _, tenant := range tenants {
			c.put(tenant, "k", "new")
		}
		want := c.scan(tenants...)
		maps.Copy(want, story.changed)
		maps.DeleteFunc(want, func(_, value string) bool { return value == "" })
		_, err = c.restore(bytes.NewReader(file), story.only, true)
		if c.must(err); !maps.Equal(c.scan(tenants...), want) {
			t.Fatalf("restoring %s from a backup of %q left %q, want %q", story.only, story.saved, c.scan(tenants...), want)
		}
		_, err = c.restore(bytes.NewReader(whole), "shop", true)
		c.must(err)
	}
}
