package main

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestTenantCommands(t *testing.T) {
	t.Parallel()
	c, _ := startCluster(t, 1)
	s := shell{t: t, endpoints: c.Endpoints()}
	s.mentions("tenant list", "No tenants yet")
	s.fails("tenant list acme", exitRefused, "no tenant acme")
	s.fails("tenant usage acme", exitRefused, "no tenant acme")
	s.fails("tenant isolate acme --nodes 1,x", exitUsage, "not the id of a node")
	s.fails("tenant isolate acme --nodes 1,2,3", exitRefused, "no node 2")
	s.fails("tenant delete a/b", exitUsage, "")

	s.ok("tenant create hashed --layout hash")
	for _, key := range strings.Fields("a b c d e f g h") {
		s.ok("put --tenant acme " + key + " 1234")
	}
	s.ok("get --tenant acme a")
	s.mentions("tenant isolate acme", "1 partition of its own")
	s.mentions("tenant rejoin small", "will not be isolated")
	s.mentions("tenant list", "isolated (pinned)", "shared (pinned)", "hash")
	hasShape(t, decode[[]object](s, "tenant list acme")[0], "tenant:string keys:number bytes:number isolated:bool pinned:bool layout:string")
	c.Eventually("the usage is exact", func() bool {
		u := decode[[]tenantUsageJSON](s, "tenant usage acme")[0]
		return u.Reads == 1 && u.Writes == 8 && u.ReadBytes == 5 && u.WriteBytes == 40 && u.Keys == 8 && u.StoredBytes == 40
	})
	s.mentions("tenant usage", "acme", "40 B")

	// The restore is not held to the limit that it restores.
	s.ok("limit set --tenant acme --ops 0.01 --for 1h")
	file := filepath.Join(t.TempDir(), "all.backup")
	hasShape(t, decode[object](s, "backup "+file), "cluster_id:string")
	s.mentions("tenant delete acme", "8 keys")
	s.mentions("tenant delete acne", "check the name")
	s.ok("tenant rejoin small --auto")
	c.Eventually("only the hashed tenant is left", func() bool { return len(decode[[]object](s, "tenant list")) == 1 })
	s.ok("restore " + file)
	s.mentions("tenant list", "isolated (pinned)", "shared (pinned)")
	s.mentions("limit list", "acme", "0.01")
	s.mentions("events", "isolate", "rejoin", "delete")
}

func TestNumberedTenantsAreBackedUpAndNamedByAnExport(t *testing.T) {
	t.Parallel()
	c, s := startCluster(t, 1)
	for _, tenant := range strings.Fields("shop shop2 shop:1 shop:12 shops:3") {
		s.ok("put --tenant " + tenant + " k v")
	}
	c.Eventually("an export names the numbered tenants", func() bool {
		return strings.Contains(s.run("export --tenant shop").stderr, "left out: shop:1, shop:12;")
	})
	file := filepath.Join(t.TempDir(), "shop.backup")
	s.mentions("backup --only shop "+file, "of 3 tenants")
	s.mentions("restore --check --only shop "+file, "of 3 tenants")
	s.mentions("restore --check --only shop:1 "+file, "of 1 tenant")
	s.ok("tenant delete shop")
	s.mentions("restore --only shop "+file, "of 3 tenants")
	s.mentions("get --tenant shop:12 k", "v")
}
