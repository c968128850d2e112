//go:build system

package e2e

import (
	"slices"
	"strings"
	"testing"
)

func TestTheSurvivorOfThreeIsRecoveredAndTheLostNodesStayFenced(t *testing.T) {
	t.Parallel()
	c := startLocked(t, 3)
	operator, shop := c.withToken(c.token("operator", "--admin")), c.withToken(c.token("shop", "--write", "default"))
	c.ok("config", "set", "cool-down", "7m")
	c.ok("partition", "split", "m")
	shop.ok("put", "apple", "crisp")
	shop.ok("put", "plum", "sour")
	c.ok("verify") // every replica has the writes

	// The founder, which has run the controller, is among the lost.
	survivor, lost := c.nodes[2], c.nodes[:2]
	operator.refuses(3, "still running", "recover", "--lost", "1,2", "--yes")
	for _, node := range lost {
		node.kill()
	}
	eventually(t, "the status points to the command", func() bool { return strings.Contains(operator.kvctl("status").stdout, "kvctl recover --lost 1,2") })
	operator.refuses(2, "not a node's id", "recover", "--lost", "1,two")
	operator.refuses(3, "give --lost 1,2", "recover", "--lost", "1", "--yes")
	shop.refuses(3, "admin", "recover", "--lost", "1,2", "--yes")
	if plan := operator.ok("recover", "--lost", "1,2"); !strings.Contains(plan, "latest writes") || !strings.Contains(plan, "revoked") || !strings.Contains(plan, "Nothing was changed") {
		t.Errorf("the plan is:\n%s", plan)
	}
	type recovered struct {
		Done        bool
		Incarnation int
	}
	for range 2 { // a repeat changes nothing
		if got := decode[recovered](operator.cluster, "recover", "--lost", "1,2", "--yes"); got != (recovered{true, 1}) {
			t.Fatalf("the recovery gave %+v", got)
		}
	}
	shop.ok("put", "melon", "ripe")
	if got := decode[recovered](operator.cluster, "status"); got.Incarnation != 1 || !strings.Contains(c.ok("config", "get", "cool-down"), "7m") {
		t.Errorf("the status has %+v, or a setting is lost", got)
	}
	if events := c.ok("events"); !strings.Contains(events, "gave up nodes 1 and 2") {
		t.Errorf("the events are:\n%s", events)
	}

	wantFenced := func(node *process) {
		t.Helper()
		if code := node.wait(); code != 3 || !strings.Contains(node.log(), "is fenced") {
			t.Errorf("%s exited with %d", node.address, code)
		}
	}
	for _, node := range lost { // together they are a majority of the old cluster
		node.start()
	}
	for _, node := range lost {
		wantFenced(node)
	}

	for range 2 {
		added := newProcess(t, append(tlsFlags(c.folder.Node(loopback)), "--join", survivor.address)...)
		added.start()
		c.nodes = append(c.nodes, added)
	}
	c.awaitHealthy()
	c.ok("verify")
	if nodes := decode[[]listedNode](c.cluster, "node", "list"); len(nodes) != 3 || slices.ContainsFunc(nodes, func(n listedNode) bool { return n.Replicas != 2 || n.ID < 3 }) {
		t.Errorf("the nodes are %+v", nodes)
	}

	// The new nodes have it all, and a fenced node needs no peer to stay so.
	survivor.kill()
	lost[0].start()
	wantFenced(lost[0])
	shop.nodes = c.nodes
	for key, want := range map[string]string{"apple": "crisp", "plum": "sour", "melon": "ripe"} {
		if got := strings.TrimSpace(shop.ok("get", key)); got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
}
