//go:build system

package systemtest

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/version"
)

// buildKvd returns a kvd that differs only in the version and protocols that it claims.
func buildKvd(t *testing.T, release string, oldest, newest uint32) []string {
	t.Helper()
	const pkg = "github.com/heatsink-kv/heatsink/internal/version"
	path := filepath.Join(t.TempDir(), "kvd")
	flags := fmt.Sprintf("-ldflags=-s -w -X %s.release=%s -X %s.protocols=%d-%d", pkg, release, pkg, oldest, newest)
	if output, err := exec.Command("go", "build", flags, "-o", path, "../../cmd/kvd").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return []string{path}
}

func TestVersions(t *testing.T) {
	t.Parallel()
	now := version.This.Newest
	bridge, next := buildKvd(t, "v8.0.0", now, now+1), buildKvd(t, "v9.0.0", now+1, now+1)
	t.Run("a mix with no protocol in common is refused", func(t *testing.T) { aMixIsRefused(t, next) })
	t.Run("rolling upgrades cost no error", func(t *testing.T) { rollingUpgradesCostNoError(t, bridge, next) })
}

func wantRefusedForItsVersion(t *testing.T, node *process) {
	t.Helper()
	code := node.wait()
	lines := strings.Split(strings.TrimSpace(node.log()), "\n")
	if last := lines[len(lines)-1]; code != 1 || !strings.Contains(last, "v9.0.0") || !strings.Contains(last, "no protocol in common") {
		t.Fatalf("the node exited with %d, saying %s", code, last)
	}
}

func aMixIsRefused(t *testing.T, next []string) {
	c := newCluster(t, 3)
	odd, current := c.nodes[2], c.nodes[2].program
	odd.program = next
	for _, node := range c.nodes {
		node.start()
		eventually(t, "the node listens", func() bool { return strings.Contains(node.log(), "listening") })
	}
	c.wantExit(3, "no protocol in common", "init")
	odd.stop()
	odd.program = current
	odd.start()
	eventually(t, "the node listens again", func() bool { return strings.Count(odd.log(), "msg=listening") == 2 })
	c.ok("init")
	c.awaitHealthy()
	c.ok("put", "melon", "ripe")

	newcomer := newProcess(t, "--join", c.nodes[0].address)
	newcomer.program = next
	newcomer.start()
	wantRefusedForItsVersion(t, newcomer)
	if listed := decode[[]listedNode](c, "node", "list"); len(listed) != 3 {
		t.Fatalf("the refused node is listed: %+v", listed)
	}

	// A member that skips a version stops, the others go on, and it can go back.
	id := c.liveID(odd)
	odd.stop()
	odd.program = next
	odd.start()
	wantRefusedForItsVersion(t, odd)
	c.ok("put", "plum", "sour")
	odd.program = current
	odd.start()
	c.awaitHealthy()
	c.ok("verify")
	if c.liveID(odd) != id {
		t.Error("the node did not return as itself")
	}
}

// round makes every kind of call, on keys of one caller's own and on counters of all.
func round(ctx context.Context, tenant client.Tenant, caller int, n int64) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	prefix, text := fmt.Sprintf("%c/", 'a'+caller*3), fmt.Sprint(n)
	_, put := tenant.Put(ctx, prefix+"put", []byte(text))
	counted, increment := tenant.Increment(ctx, prefix+"rounds", 1)
	item, get := tenant.Get(ctx, prefix+"put")
	if err := errors.Join(put, increment, get, tenant.Add(ctx, "total", 1)); err != nil {
		return err
	}
	found := []string{fmt.Sprint(counted), string(item.Value)}
	for item, err := range tenant.Scan(ctx, client.Prefix(prefix)) {
		if err != nil {
			return err
		}
		found = append(found, string(item.Value))
	}
	if strings.Join(found, "") != strings.Repeat(text, 4) {
		return fmt.Errorf("round %d of caller %d found %v", n, caller, found)
	}
	return nil
}

func rollingUpgradesCostNoError(t *testing.T, bridge, next []string) {
	c := startCluster(t, 3)
	c.ok("partition", "split", "h")
	c.ok("partition", "split", "p")
	tenant := c.dial().Tenant("")
	c.ok("add", "total", "--by=0")
	c.ok("key", "salt", "total")

	var rounds [8]atomic.Int64
	var callers sync.WaitGroup
	var stopping atomic.Bool
	stop := func() { stopping.Store(true); callers.Wait() }
	defer stop()
	for caller := range rounds {
		callers.Go(func() {
			for !stopping.Load() {
				if err := round(t.Context(), tenant, caller, rounds[caller].Load()+1); err != nil {
					t.Error(err)
					return
				}
				rounds[caller].Add(1)
			}
		})
	}
	allGoOn := func() {
		for caller := range rounds {
			before := rounds[caller].Load()
			eventually(t, "every caller gets on", func() bool { return rounds[caller].Load() > before+1 })
		}
	}

	for _, program := range [][]string{bridge, next} {
		for _, node := range c.nodes {
			node.stop()
			allGoOn()
			node.program = program
			node.start()
			c.ok("status", "--wait")
		}
	}
	allGoOn()
	stop()

	var total int64
	for caller := range rounds {
		total += rounds[caller].Load()
	}
	t.Logf("%d calls, none failed", 5*total)
	if got := strings.TrimSpace(c.ok("get", "total")); got != strconv.FormatInt(total, 10) {
		t.Errorf("%d adds were acknowledged, and the counter is %s", total, got)
	}
	for _, listed := range decode[[]listedNode](c, "node", "list") {
		if !strings.Contains(listed.Version, "v9.0.0") {
			t.Errorf("node %d is listed with version %q", listed.ID, listed.Version)
		}
	}
	c.ok("verify")
}
