//go:build system

package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var writeFixtures = flag.Bool("write-release-fixtures", false, "have the release write the files in "+fixtureDir+" anew")

// TestWriteReleaseFixtures is the generator of fixtureDir. Only the released programs touch the data.
func TestWriteReleaseFixtures(t *testing.T) {
	if !*writeFixtures {
		t.Skip("this is a generator, which runs with -write-release-fixtures")
	}
	old, node := released(t), newProcess(t)
	node.program = []string{old.kvd}
	c := &cluster{t: t, nodes: []*process{node}, kvctlPath: old.kvctl}
	start := func() { node.start(); c.awaitHealthy() }

	start()
	c.ok("config", "set", "cool-down", "17m")
	c.ok("tenant", "create", "hashed", "--layout", "hash", "--shard-by", "/")
	c.ok("tenant", "isolate", "vip")
	c.ok("limit", "set", "--tenant", "vip", "--ops", "5000", "--storage", "1GiB")
	c.ok("limit", "set", "--tenant", "hashed", "--prefix", "user1/", "--ops", "900")
	c.ok("add", "likes", "--by", "0")
	c.ok("key", "salt", "likes", "--stripes", "3")
	c.ok("partition", "split", "m")
	writeEveryKind(c, 1)
	node.stop()

	start() // which moves the first round from Pebble's write-ahead logs into tables
	writeEveryKind(c, 2)
	c.ok("put", "--tenant", "deleted", "k", "v")
	c.ok("tenant", "delete", "deleted")
	c.ok("add", "unsalted", "--by", "0")
	c.ok("key", "salt", "unsalted")
	c.ok("add", "unsalted", "--by", "5")
	c.ok("key", "unsalt", "unsalted")
	saveHoldings(c, "stopped")
	c.ok("put", "--tenant", "brief", "k", "v", "--ttl", "2s")
	c.ok("backup", filepath.Join(fixtureDir, "stopped.backup"))
	node.stop()
	saveDirectory(t, node, "stopped")

	start()
	c.awaitHoldings(releasedHoldings(t, "stopped"), func(all holdings) holdings { return all })
	writeEveryKind(c, 3)
	saveHoldings(c, "killed")
	c.ok("put", "--tenant", "brief", "k", "v", "--ttl", "2s")
	node.kill()
	saveDirectory(t, node, "killed")
}

// writeEveryKind makes each kind of write once, and each kind of refusal that is logged.
func writeEveryKind(c *cluster, round int) {
	const century = "876000h"
	key := func(kind string) string { return fmt.Sprint(kind, "/", round) }
	c.ok("put", key("plain"), "first", "--if-version", "0")
	c.wantExit(1, "", "put", key("plain"), "refused", "--if-version", "0")
	c.ok("put", key("empty"), "")
	c.ok("put", key("binary")+"\xff\x01", "\xfe\n")
	c.ok("put", key("ttl"), "lasting", "--ttl", century)
	c.ok("put", key("expire"), "lasting")
	c.ok("expire", key("expire"), century)
	c.ok("put", key("persist"), "for good", "--ttl", "1h")
	c.ok("expire", key("persist"))
	c.ok("put", key("gone"), "soon")
	c.ok("del", key("gone"))
	for range 2 {
		c.ok("incr", "stock", "--by", "7", "--request-id", key("order"))
	}
	c.wantExit(1, "", "incr", "stock", "--max", "0")
	c.ok("append", "log/", key("entry"))
	c.ok("put", "--tenant", "vip", key("plain"), strings.Repeat("v", 200))
	for user := range 4 {
		c.ok("add", "likes")
		c.ok("put", "--tenant", "hashed", key(fmt.Sprint("user", user)), "cart")
	}
}

func saveHoldings(c *cluster, name string) {
	var held holdings
	eventually(c.t, "the tenants and the salt are listed", func() bool {
		held = c.holdings()
		return len(held.Tenants) == 3 && len(held.Salts) == 1
	})
	text, err := json.MarshalIndent(held, "", " ")
	if err := errors.Join(err, os.WriteFile(filepath.Join(fixtureDir, name+".json"), append(text, '\n'), 0o600)); err != nil {
		c.t.Fatal(err)
	}
}

// saveDirectory leaves out the ballast, which holds no data and which a node makes anew.
func saveDirectory(t *testing.T, node *process, name string) {
	var archive bytes.Buffer
	files := zip.NewWriter(&archive)
	err := errors.Join(os.RemoveAll(filepath.Join(node.dataDir, "ballast")), files.AddFS(os.DirFS(node.dataDir)), files.Close())
	if err := errors.Join(err, os.WriteFile(filepath.Join(fixtureDir, name+".zip"), archive.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
}
