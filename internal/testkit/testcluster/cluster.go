// Package testcluster runs a cluster inside a test's process: real nodes with
// real gRPC on loopback, on in-memory disks that can lose what was not synced.
//
// Nodes are named by index, from 0. A node keeps its index and address through
// restarts and wipes, while its id changes with a wipe. All methods are safe for
// concurrent use; those that wait fail the test when Timeout runs out.
package testcluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/client"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Timeout is how long a test waits for anything.
const Timeout = 30 * time.Second

// Cluster is a running cluster, which stops when its test ends. Its own methods use the
// cluster as an operator or an application does. Machines and Network inject the faults.
type Cluster struct {
	*Machines
	*Network
	t testing.TB
}

// Start founds a cluster and waits until it is healthy.
func Start(t testing.TB, nodes int, opts ...Option) *Cluster {
	t.Helper()
	c := Boot(t, nodes, opts...)
	if _, err := c.AdminAt(0).Init(withTimeout(c.t), &pb.InitRequest{}); err != nil {
		t.Fatalf("init: %v", err)
	}
	for _, setting := range c.options.settings {
		c.Set(setting.GetName(), setting.GetValue())
	}
	c.WaitHealthy()
	return c
}

// Boot starts nodes that name each other with --join, and so wait for an init.
func Boot(t testing.TB, nodes int, opts ...Option) *Cluster {
	t.Helper()
	network := newNetwork()
	c := &Cluster{Machines: &Machines{t: t, network: network}, Network: network, t: t}
	for _, opt := range opts {
		opt(&c.options)
	}
	t.Cleanup(c.close)
	for range nodes {
		c.add()
	}
	for i := range nodes {
		c.Restart(i)
	}
	return c
}

// Add starts a new node, waits until it has joined, and returns its index.
func (c *Cluster) Add() int {
	c.t.Helper()
	i := c.add()
	c.Restart(i)
	c.Eventually(fmt.Sprintf("node index %d joins or goes down", i), func() bool {
		n := c.Node(i)
		return c.ID(i) != 0 || !c.Running(i) || n != nil && n.Err() != nil
	})
	return i
}

// Client returns a new Go client, which is closed when the test ends.
func (c *Cluster) Client(opts ...client.Option) *client.Client {
	c.t.Helper()
	kv, err := client.Dial(withTimeout(c.t), c.Endpoints(), opts...)
	if err != nil {
		c.t.Fatalf("dial: %v", err)
	}
	c.t.Cleanup(func() { _ = kv.Close() })
	return kv
}

// AdminAt returns an Admin client of one node.
func (c *Cluster) AdminAt(i int) pb.AdminClient { return pb.NewAdminClient(c.Conn(i)) }

// Admin returns an Admin client of the first node that is ready or, if none is, the first that runs.
func (c *Cluster) Admin() pb.AdminClient {
	running := -1
	for i := range c.Size() {
		if n := c.Node(i); n != nil && n.Ready() {
			return c.AdminAt(i)
		} else if n != nil && running < 0 {
			running = i
		}
	}
	return c.AdminAt(max(running, 0))
}
