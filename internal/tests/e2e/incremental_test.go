//go:build system

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func (c *cluster) wantValue(tenant, key, want string) {
	c.t.Helper()
	if got := strings.TrimSpace(c.ok("get", "--tenant", tenant, key)); got != want {
		c.t.Errorf("%s of tenant %s is %.40q, want %q", key, tenant, got, want)
	}
}

func TestADeletedTenantComesBackBesideItsNewerWritesAndAClusterWithItsTokens(t *testing.T) {
	t.Parallel()
	full, later := filepath.Join(t.TempDir(), "full.backup"), filepath.Join(t.TempDir(), "later.backup")
	old := startLocked(t, 3)
	app, taken := old.token("app", "--write", "shop"), old.token("operator", "--admin")
	old.ok("config", "set", "hot-floor", "50")
	for _, key := range []string{"kept", "changed", "deleted", "expiring"} {
		old.ok("put", "--tenant", "shop", key, "first")
	}
	old.ok("backup", full)
	old.ok("put", "--tenant", "shop", "changed", "second")
	old.ok("del", "--tenant", "shop", "deleted")
	old.ok("expire", "--tenant", "shop", "expiring", "1h")
	old.ok("put", "--tenant", "shop:2", "new", "numbered")
	old.withToken(taken).ok("backup", later, "--since", full)
	want := old.ok("export", "--tenant", "shop")
	if info, err := os.Stat(later); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v: %v", info, err)
	}

	old.ok("tenant", "delete", "shop")
	old.ok("put", "--tenant", "shop", "changed", "newer")
	old.wantExit(3, "has keys already", "restore", full, later, "--only", "shop")
	old.withToken(taken).ok("restore", full, later, "--only", "shop", "--as", "shop-old")
	if got := old.ok("export", "--tenant", "shop-old"); got != want || strings.Contains(got, "deleted") {
		t.Errorf("the copy has %s, want %s", got, want)
	}
	old.wantValue("shop-old:2", "new", "numbered")
	old.wantValue("shop", "changed", "newer")
	old.wantExit(1, "", "get", "--tenant", "shop", "kept")
	old.wantActor("the cluster", "of 2 tenants", "operator")
	old.wantActor("tenant shop-old", "restored", "operator")
	for _, node := range old.nodes {
		node.kill()
	}

	// The caller's own token has the name of one in the backup, and its node does not run the controller.
	c := startLocked(t, 3)
	own := c.token("operator", "--admin")
	status := decode[struct {
		Controller uint64
		Nodes      []struct {
			ID      uint64
			Address string
		}
	}](c.cluster, "status")
	entry := status.Nodes[0]
	if entry.ID == status.Controller {
		entry = status.Nodes[1]
	}
	said := c.withToken(own).ok("restore", full, later, "--endpoints", entry.Address)
	for _, text := range []string{"restored the settings hot-floor=50", "restored the tokens app;", "token operator is not restored"} {
		if !strings.Contains(said, text) {
			t.Errorf("the restore does not say %q: %s", text, said)
		}
	}
	c.withToken(app).wantValue("shop", "changed", "second")
	c.withToken(app).wantExit(3, "", "token", "list")
	c.withToken(taken).wantExit(3, "", "token", "list")
	c.withToken(own).ok("token", "list")
}

func TestABackupOutlivesTheNodeThatServesIt(t *testing.T) {
	t.Parallel()
	const keys = 24 // of 1 MiB, which is more than the connection and the pipe can hold
	c := startCluster(t, 3)
	shop, random, value := c.dial().Tenant("shop"), rand.NewChaCha8([32]byte{}), make([]byte, 1<<20)
	for i := range keys {
		_, _ = random.Read(value)
		if _, err := shop.Put(t.Context(), fmt.Sprint("key/", i), value); err != nil {
			t.Fatal(err)
		}
	}

	// The backup cannot end while nobody reads its output, so the node surely dies in the middle of it.
	var said, saved bytes.Buffer
	backup := c.command("backup", "-", "--endpoints", c.nodes[0].address)
	backup.Stderr = &said
	output, err := backup.StdoutPipe()
	if err == nil {
		err = backup.Start()
	}
	if err == nil {
		_, err = io.CopyN(&saved, output, 1<<10)
	}
	if err != nil {
		t.Fatal(err)
	}
	c.nodes[0].kill()
	_, _ = io.Copy(&saved, output) // Wait says if it ended early
	if err := backup.Wait(); err != nil || !strings.Contains(said.String(), "starting again") {
		t.Fatalf("the backup ended with %v: %s", err, &said)
	}

	file := filepath.Join(t.TempDir(), "shop.backup")
	if err := os.WriteFile(file, saved.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	c.ok("restore", file, "--only", "shop", "--as", "copy")
	if got := c.ok("export", "--tenant", "copy"); got != c.ok("export", "--tenant", "shop") || strings.Count(got, "\n") != keys {
		t.Errorf("the copy has %d keys, which differ from the original's", strings.Count(got, "\n"))
	}
}
