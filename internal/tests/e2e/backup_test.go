//go:build system

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
)

const orderWriters = 16

// takeOrders has writers count an order and then append it to a log, over and over.
func takeOrders(t *testing.T, shop client.Tenant) (finished *atomic.Int64, stop func()) {
	finished = new(atomic.Int64)
	going, cancel := context.WithCancel(context.Background())
	var writing sync.WaitGroup
	for writer := range orderWriters {
		writing.Go(func() {
			for round := 0; going.Err() == nil; round++ {
				ctx, cancel := context.WithTimeout(context.Background(), patience)
				err := shop.Add(ctx, "count", 1)
				if err == nil {
					_, err = shop.Append(ctx, "orders/", fmt.Appendf(nil, "%d %d", writer, round))
				}
				if cancel(); err != nil {
					t.Errorf("writer %d, round %d: %v", writer, round, err)
					return
				}
				finished.Add(1)
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	stop = func() { cancel(); writing.Wait() }
	t.Cleanup(stop)
	return finished, stop
}

// loggedOrders fails the test unless each writer's entries are its first few, with no gap.
func loggedOrders(t *testing.T, shop client.Tenant) (total int64) {
	t.Helper()
	rounds := map[int][]int{}
	for item, err := range shop.Scan(t.Context(), client.Prefix("orders/")) {
		var writer, round int
		if _, badValue := fmt.Sscan(string(item.Value), &writer, &round); err != nil || badValue != nil {
			t.Fatalf("%q is %q: %v", item.Key, item.Value, err)
		}
		rounds[writer], total = append(rounds[writer], round), total+1
	}
	for writer, logged := range rounds {
		if slices.Max(logged) != len(logged)-1 {
			t.Errorf("writer %d has %d entries, up to round %d", writer, len(logged), slices.Max(logged))
		}
	}
	return total
}

// bucketedRanges returns what `partition list` says of spans and salts, but for the id of the counter's
// home partition, which depends on the splits that a cluster happens to have made.
func (c *cluster) bucketedRanges() string {
	_, table, _ := strings.Cut(c.ok("partition", "list"), "BUCKETED FROM")
	return regexp.MustCompile(`count shop \d+`).ReplaceAllString(strings.Join(strings.Fields(table), " "), "count shop")
}

func (c *cluster) wantExit(code int, text string, args ...string) {
	c.t.Helper()
	if ran := c.kvctl(args...); ran.code != code || !strings.Contains(ran.stderr, text) {
		c.t.Errorf("kvctl %s exited with %d and %q; want %d and %q", strings.Join(args, " "), ran.code, ran.stderr, code, text)
	}
}

func TestABackupUnderHotLoadFillsANewCluster(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "shop.backup")
	old := startCluster(t, 4)
	old.ok("config", "set", "hot-floor", "50")
	old.ok("put", "session", "open", "--ttl", "1h", "--tenant", "web")
	old.ok("put", "count", "0", "--tenant", "shop")
	old.ok("key", "salt", "count", "--tenant", "shop")
	type expiring struct {
		Value      string
		ExpireTime string `json:"expire_time"`
	}
	session := decode[expiring](old, "get", "session", "--tenant", "web")

	finished, stop := takeOrders(t, old.dial().Tenant("shop"))
	eventually(t, "the log is bucketed", func() bool { return old.bucketedRanges() != "" })
	bucketedAt := finished.Load()
	eventually(t, "the lanes have entries", func() bool { return finished.Load() > bucketedAt+500 })
	before := finished.Load()
	old.ok("backup", file)
	after := finished.Load()
	eventually(t, "the writers go on", func() bool { return finished.Load() > after+100 })
	stop()
	spans := old.bucketedRanges()
	if said := old.ok("key", "unsalt", "count", "--tenant", "shop"); strings.Contains(said, "not salted") {
		t.Errorf("the counter did not stay salted: %s", said)
	}

	whole, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for _, node := range old.nodes[1:] {
		node.kill()
	}
	old.wantExit(3, "", "backup", file, "--timeout=2s")
	now, _ := os.ReadFile(file)
	if left, _ := os.ReadDir(dir); !bytes.Equal(now, whole) || len(left) != 1 {
		t.Errorf("a failed backup left %v, and %d of the older one's %d bytes", left, len(now), len(whole))
	}
	old.nodes[0].kill()

	c := startCluster(t, 3)
	flipped := bytes.Clone(whole)
	flipped[len(flipped)-40] ^= 1
	for text, content := range map[string][]byte{"cut off": whole[:len(whole)-1], "damaged": flipped} {
		bad := filepath.Join(dir, "bad.backup")
		if err := os.WriteFile(bad, content, 0o600); err != nil {
			t.Fatal(err)
		}
		c.wantExit(1, text, "restore", bad)
	}
	if said := c.ok("restore", file); !strings.Contains(said, "restored the settings hot-floor=50") { // so nothing was there
		t.Errorf("the restore does not bring back the old cluster's setting: %s", said)
	}
	c.wantExit(3, "has keys already", "restore", file, "--only", "web")

	logged := loggedOrders(t, c.dial().Tenant("shop"))
	count, _ := strconv.ParseInt(strings.TrimSpace(c.ok("get", "count", "--tenant", "shop")), 10, 64)
	if logged < before || logged > after+orderWriters || count < logged || count > logged+orderWriters {
		t.Errorf("the count is %d and the log has %d entries; the backup ran from order %d to order %d", count, logged, before, after)
	}
	if got := decode[expiring](c, "get", "session", "--tenant", "web"); got != session || got.ExpireTime == "" {
		t.Errorf("the session is %v, want %v", got, session)
	}
	eventually(t, "the spans are as they were: "+spans, func() bool { return c.bucketedRanges() == spans })
	c.ok("verify")
}
