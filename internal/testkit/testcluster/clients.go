package testcluster

import (
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func (c *Cluster) dial(p *port) *grpc.ClientConn {
	conn, err := grpc.NewClient(rpc.Target(p.listener.Addr().String()), rpc.DialOptions()...)
	if err != nil {
		c.t.Fatal(err)
	}
	return conn
}

// Client returns a new Go client, which is closed when the test ends.
func (c *Cluster) Client(opts ...client.Option) *client.Client {
	c.t.Helper()
	kv, err := client.Dial(c.context(), c.Endpoints(), opts...)
	if err != nil {
		c.t.Fatalf("dial: %v", err)
	}
	c.t.Cleanup(func() { _ = kv.Close() })
	return kv
}

// Conn returns the connection to a node, for plain gRPC calls.
func (c *Cluster) Conn(i int) *grpc.ClientConn { return c.machine(i).conn }

// AdminAt returns an Admin client of one node.
func (c *Cluster) AdminAt(i int) pb.AdminClient { return pb.NewAdminClient(c.Conn(i)) }

// Admin returns an Admin client of the first node that is ready, or else runs.
func (c *Cluster) Admin() pb.AdminClient {
	best := 0
	for i := c.Size() - 1; i >= 0; i-- {
		if n := c.Node(i); n != nil && (n.Ready() || !c.ready(best)) {
			best = i
		}
	}
	return c.AdminAt(best)
}

func (c *Cluster) ready(i int) bool {
	n := c.Node(i)
	return n != nil && n.Ready()
}
