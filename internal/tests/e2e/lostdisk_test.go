//go:build system

package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"
)

type listedNode struct {
	ID                      uint64
	Address, State, Version string
	Replicas                int
}

// liveID returns the id under which a process is live, or 0.
func (c *cluster) liveID(node *process) uint64 {
	c.t.Helper()
	for _, listed := range decode[[]listedNode](c, "node", "list") {
		if listed.Address == node.address && listed.State == "live" {
			return listed.ID
		}
	}
	return 0
}

func TestANodeBackWithAnEmptyDiskJoinsAsANewOne(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 3)
	type status struct {
		ClusterID string `json:"cluster_id"`
	}
	founded, founder := decode[status](c, "status"), c.nodes[0]
	oldID := c.liveID(founder)
	c.ok("put", "melon", "ripe")
	founder.kill()
	if err := os.RemoveAll(founder.dataDir); err != nil {
		t.Fatal(err)
	}
	c.ok("put", "plum", "sour")

	founder.start()
	eventually(t, "the node has a new id", func() bool { return !slices.Contains([]uint64{0, oldID}, c.liveID(founder)) })
	if again := c.kvctl("init", "--endpoints", founder.address); again.code == 0 {
		t.Errorf("a second init succeeded: %s", again.stdout)
	}
	c.awaitHealthy()
	c.ok("verify")

	// Without another node, the new one is needed for every majority.
	c.nodes[1].kill()
	if now := decode[status](c, "status", "--endpoints", founder.address); now != founded {
		t.Errorf("the node is in cluster %v, not %v", now, founded)
	}
	for key, want := range map[string]string{"melon": "ripe", "plum": "sour"} {
		if got := strings.TrimSpace(c.ok("get", key, "--endpoints", founder.address)); got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
}
