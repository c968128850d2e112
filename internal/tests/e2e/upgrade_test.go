//go:build system

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/version"
)

// buildKvd returns a kvd that differs only in the version and protocols that it claims.
func buildKvd(t *testing.T, release string, oldest, newest version.Protocol) string {
	t.Helper()
	const pkg = "github.com/heatsink-kv/heatsink/internal/version"
	path := filepath.Join(t.TempDir(), "kvd")
	flags := fmt.Sprintf("-ldflags=-s -w -X %s.release=%s -X %s.protocols=%d-%d", pkg, release, pkg, oldest, newest)
	if output, err := exec.Command("go", "build", flags, "-o", path, "../../../cmd/kvd").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return path
}

func TestAMixWithNoProtocolInCommonIsRefused(t *testing.T) {
	t.Parallel()
	next := buildKvd(t, "v9.0.0", version.This.Newest+1, version.This.Newest+1)
	c := newCluster(t, 3)
	odd, current := c.nodes[2], c.nodes[2].program
	odd.program = []string{next}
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

	wantRefusal(newProcess(t, "--join", c.nodes[0].address), next, "v9.0.0", "no protocol in common")
	if listed := decode[[]listedNode](c, "node", "list"); len(listed) != 3 {
		t.Fatalf("the refused node is listed: %+v", listed)
	}

	// A member that skips a version stops, the others go on, and it can go back.
	id := c.liveID(odd)
	odd.stop()
	wantRefusal(odd, next, "v9.0.0", fmt.Sprint("the cluster's active version is ", version.This.Newest))
	c.ok("put", "plum", "sour")
	odd.program = current
	odd.start()
	c.awaitHealthy()
	c.ok("verify")
	if c.liveID(odd) != id {
		t.Error("the node did not return as itself")
	}
}
