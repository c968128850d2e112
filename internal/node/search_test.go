package node_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/node"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
)

// startWithJoin starts a cluster, and returns a way to set --join for later starts.
func startWithJoin(t *testing.T, nodes int) (c *testcluster.Cluster, setJoin func(...string)) {
	var join atomic.Pointer[[]string]
	c = testcluster.Start(t, nodes, testcluster.Configure(func(_ int, config *node.Config) {
		if addresses := join.Load(); addresses != nil {
			config.Join = *addresses
		}
	}))
	return c, func(addresses ...string) { join.Store(&addresses) }
}

func awaitAddresses(c *testcluster.Cluster) {
	c.Eventually("every node is live, and listed where it is now", func() bool {
		for i := range c.Size() {
			if n := c.NodeStatus(c.ID(i)); n.GetState() != "live" || n.GetAddress() != c.Address(i) {
				return false
			}
		}
		return true
	})
	c.WaitHealthy()
}

func TestOneLiveAddressIsEnoughWhenEveryNodeHasMoved(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		nodes       int
		startsFirst bool
	}{
		"three nodes, and the named one starts first": {3, true},
		"five nodes, and the named one starts last":   {5, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, setJoin := startWithJoin(t, test.nodes)
			if _, err := c.Client().Tenant("shop").Put(t.Context(), "k", []byte("kept")); err != nil {
				t.Fatal(err)
			}
			// Where there is one, the named node has no replica of the system partition.
			named := 0
			order := make([]int, test.nodes)
			for i := range order {
				if order[i] = i; !c.NodeStatus(c.ID(i)).GetSystem() {
					named = i
				}
			}
			c.Crash(order...)
			for _, i := range order {
				c.Readdress(i)
			}
			setJoin(c.Address(named))
			if order = append(slices.Delete(order, named, named+1), named); test.startsFirst {
				slices.Reverse(order)
			}
			for _, i := range order {
				c.Restart(i)
			}
			awaitAddresses(c)
			c.Verify()
			if item, err := c.Client().Tenant("shop").Get(t.Context(), "k"); string(item.Value) != "kept" {
				t.Errorf("the key holds %q (error: %v)", item.Value, err)
			}
		})
	}
}

func TestANodeThatCannotReachItsClusterSaysSoOnceAndKeepsLooking(t *testing.T) {
	t.Parallel()
	c, setJoin := startWithJoin(t, 3)
	oldAddress := c.Address(1)
	c.Crash(0, 1, 2)
	for i := range 3 {
		c.Readdress(i)
	}
	setJoin(c.Address(0))
	c.Restart(2)
	const complaint = "this node cannot reach its cluster"
	c.Eventually("the node complains", func() bool { return strings.Contains(c.Log(2), complaint) })
	_, line, _ := strings.Cut(c.Log(2), complaint)
	if line, _, _ = strings.Cut(line, "\n"); !strings.Contains(line, "node 2 at "+oldAddress) || !strings.Contains(line, c.Address(0)) {
		t.Errorf("the complaint does not say where the node has looked: %s", line)
	}

	c.Restart(1)
	c.Restart(0)
	awaitAddresses(c)
	c.Eventually("the node says that it is back", func() bool { return strings.Contains(c.Log(2), "reaches its cluster again") })
	if n := strings.Count(c.Log(2), complaint); n != 1 {
		t.Errorf("the node complained %d times", n)
	}
}
