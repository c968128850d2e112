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

func TestDeletingKeysThatWereNotYetCountedSaysSo(t *testing.T) {
	t.Parallel()
	_, s := startCluster(t, 1)
	for owner, written := range map[string]string{"shop": "shop", "cache": "cache:3"} {
		s.ok("put --tenant " + written + " k v")
		s.mentions("tenant delete "+owner, "deleted tenant "+owner)
	}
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

// typing runs a command in a terminal, whose user answers any question.
func (s shell) typing(answer, line string) outcome {
	var stdout, stderr strings.Builder
	a := s.app()
	a.stdin, a.stdinIsTerminal, a.out.stdout, a.out.stderr = strings.NewReader(answer), true, &stdout, &stderr
	code := a.run(s.t.Context(), strings.Fields(line))
	return outcome{code, stdout.String(), stderr.String()}
}

func TestATenantIsNotDeletedByASlip(t *testing.T) {
	t.Parallel()
	_, s := startCluster(t, 1)
	s.ok("put --tenant shop k v")
	for _, answer := range []string{"", "\n", "no\n", "yesterday\n"} {
		if o := s.typing(answer, "tenant delete shop"); o.code != exitNo || !strings.Contains(o.stderr, "[y/N]") {
			t.Errorf("the answer %q gave %+v", answer, o)
		}
	}
	s.fails("tenant protect shop:1", exitUsage, "whenever tenant shop is")
	s.mentions("tenant protect shop", "is protected")
	s.ok("tenant rejoin shop") // pins are stored beside protections
	if listed := decode[[]tenantJSON](s, "tenant list shop"); !listed[0].Protected {
		t.Errorf("the listing is %+v", listed)
	}
	s.fails("tenant delete shop --yes", exitRefused, "tenant unprotect shop")
	if o := s.typing("y\n", "tenant delete shop"); o.code != exitRefused || strings.Contains(o.stderr, "[y/N]") {
		t.Errorf("a protected tenant gave %+v", o)
	}
	s.mentions("get --tenant shop k", "v")

	s.mentions("tenant unprotect shop", "no longer")
	s.mentions("tenant unprotect shop", "was not protected")
	for line, answer := range map[string]string{"tenant delete shop": " Yes\r\n", "tenant delete shop --yes": ""} {
		s.ok("put --tenant shop k v")
		if o := s.typing(answer, line); o.code != exitDone {
			t.Errorf("%s gave %+v", line, o)
		}
		s.fails("get --tenant shop k", exitNo, "")
	}
}

func TestBackupsRefuseWhatWouldLoseData(t *testing.T) {
	t.Parallel()
	_, s := startCluster(t, 1)
	full, later := filepath.Join(t.TempDir(), "full"), filepath.Join(t.TempDir(), "later")
	s.ok("put --tenant shop k v")
	s.ok("put --tenant shop:1 k v")
	s.ok("backup " + full)
	s.fails("backup "+full+" --since "+full, exitUsage, "would replace the backup that it builds on")
	s.fails("backup "+later+" --since "+later, exitUsage, "no such file")
	s.fails("backup "+later+" --since=", exitUsage, "--since is empty")
	s.fails("backup "+later+" --since tenant_test.go", exitNo, "cannot be the base")
	s.ok("put --tenant web k value")
	hasShape(t, decode[object](s, "backup "+later+" --since "+full), "incremental:bool stored_keys:number file_bytes:number")

	// Names that come round again, as weekdays do, must not destroy the chain that is being extended.
	third, fourth := later+"3", later+"4"
	s.ok("backup " + third + " --since " + later)
	s.ok("backup " + fourth + " --since " + third)
	s.ok("backup " + fourth + " --since " + third)
	for _, needed := range []string{full, later, third} {
		s.fails("backup "+needed+" --since "+fourth, exitUsage, "is an earlier backup in the chain")
	}
	s.ok("backup " + third + " --since " + full) // a new chain, which may replace the files of the old one
	s.ok("backup " + fourth + " --since " + third)

	chain := "restore " + full + " " + later
	s.mentions(chain+" --check", "3 keys", "shop:1", "web", "6 B")
	s.fails("restore "+later+" "+full, exitNo, "out of order")
	s.fails("restore "+later+" --check", exitNo, "builds on a backup")
	s.fails(chain+" --as copy", exitUsage, "needs --only")
	s.fails(chain+" --only shop --as=", exitUsage, "--as")
	s.fails(chain+" --only shop --as copy:1", exitUsage, "copy:1:1")
	s.fails(chain+" --only shop --as web", exitRefused, "tenant web has keys already")
	s.fails(chain+" --setup sometimes", exitUsage, "--setup")
	s.fails(chain+" --setup only --replace", exitUsage, "restores no tenant")
}
