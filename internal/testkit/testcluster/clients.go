package testcluster

import (
	"github.com/heatsink-kv/heatsink/client"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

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
