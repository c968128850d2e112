//go:build system

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
)

func saved(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func allItems(t *testing.T, tenant client.Tenant) (items []client.Item) {
	t.Helper()
	for item, err := range tenant.Scan(t.Context()) {
		if err != nil {
			t.Fatal(err)
		}
		items = append(items, item)
	}
	return items
}

func TestImportAndExport(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	connected := c.dial()

	// Export then import keeps any bytes, at the largest sizes, and expiry to the nanosecond.
	from := connected.Tenant("from")
	for key, value := range map[string][]byte{
		"empty": {}, "\x00\xff\r\n": stockValue(0, 1<<20), strings.Repeat("\x1b", 4096): make([]byte, 1<<20), "\ufeff\u2028é\U0001F321": []byte("a\r\nb\ufffd"),
	} {
		_, plain := from.Put(t.Context(), key, value)
		_, expiring := from.Put(t.Context(), "t"+key[1:], []byte(key), client.TTL(time.Hour))
		if plain != nil || expiring != nil {
			t.Fatal(plain, expiring)
		}
	}
	exported := c.ok("export", "--tenant=from")
	c.ok("import", saved(t, exported), "--tenant=file")
	if piped := c.kvctlReading(strings.NewReader(exported), "import", "-", "--tenant=pipe"); piped.code != 0 {
		t.Fatal(piped)
	}
	for _, name := range []string{"file", "pipe"} {
		if copied := allItems(t, connected.Tenant(name)); len(copied) != 8 || !slices.EqualFunc(allItems(t, from), copied, func(a, b client.Item) bool {
			return a.Key == b.Key && bytes.Equal(a.Value, b.Value) && a.ExpireTime.Equal(b.ExpireTime)
		}) {
			t.Errorf("the copy by %s differs", name)
		}
	}

	// A spreadsheet's file gives what a clean one would, and the last line of a key stays.
	c.ok("import", saved(t, "\ufeffValue;KEY;Expire Time\r\n\r\nold;a;\r\n\"x;\"\"y\";a;\r\ngone;b;2001-01-01T00:00:00Z\r\n;;\r\n"), "--tenant=sheet")
	if got, want := c.ok("export", "--tenant=sheet"), `{"key":"a","value":"x;\"y"}`+"\n"; got != want {
		t.Errorf("the spreadsheet gave %q, want %q", got, want)
	}

	// A file with a mistake writes nothing, and a pipe all that came before it.
	const mistaken = "key,value\na,1\nb,2,3\n"
	c.wantExit(1, "line 3: there are 3 cells under 2 columns", "import", saved(t, mistaken), "--tenant=bad")
	if items := allItems(t, connected.Tenant("bad")); len(items) != 0 {
		t.Errorf("a refused file wrote %v", items)
	}
	piped := c.kvctlReading(strings.NewReader(mistaken), "import", "-", "--tenant=bad")
	if items := allItems(t, connected.Tenant("bad")); piped.code != 1 || !strings.Contains(piped.stderr, "after importing 1 key") || len(items) != 1 {
		t.Errorf("the pipe gave %+v, and wrote %v", piped, items)
	}
}

// Rising keys go to one tenant by import and to another by plain puts, at the same pace.
// That the second is bucketed shows that the first would have been.
func TestASortedImportIsStreamedAndNotBucketed(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	c.ok("config", "set", "hot-floor", "20")
	var stderr strings.Builder
	importer := c.command("import", "-", "--tenant=imported")
	importer.Stderr = &stderr
	pipe, err := importer.StdinPipe()
	if err != nil || importer.Start() != nil {
		t.Fatal("the import did not start: ", err)
	}
	connected, sent := c.dial(), 0
	bucketed := func(tenant string) bool {
		type event struct{ Action, Subject, Reason string }
		return slices.ContainsFunc(decode[[]event](c, "events"), func(e event) bool {
			return e.Action == "bucket" && strings.Contains(e.Subject+e.Reason, tenant)
		})
	}
	eventually(t, "the plain puts are bucketed", func() bool {
		for range 100 {
			key := fmt.Sprintf("event/%08d", sent)
			_, piped := fmt.Fprintf(pipe, `{"key": %q, "value": 1}`+"\n", key)
			if _, put := connected.Tenant("written").Put(t.Context(), key, []byte("1")); piped != nil || put != nil {
				t.Fatal(piped, put)
			}
			sent++
		}
		return bucketed("written")
	})
	eventually(t, "all keys are there while the pipe is open", func() bool { return len(allItems(t, connected.Tenant("imported"))) == sent })
	if err := pipe.Close(); err != nil || importer.Wait() != nil || !strings.Contains(stderr.String(), "so far") {
		t.Errorf("the import failed, or showed no progress: %s", &stderr)
	}
	if bucketed("imported") {
		t.Error("the import was bucketed")
	}
}
