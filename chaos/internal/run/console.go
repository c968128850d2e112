package run

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/rpc/streams"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// No fault touches the console's own connections.
	consoleParty proxy.Party = "console"
	commandLimit             = 3 * time.Second
)

// console is the harness's own way to the nodes, for all but the traffic.
type console struct {
	fleet   *fleet
	network *proxy.Network

	mu    sync.Mutex
	conns map[int]*grpc.ClientConn // by machine
	asked int                      // moves on to the next machine when one fails to answer
}

func newConsole(fleet *fleet, network *proxy.Network) *console {
	return &console{fleet: fleet, network: network, conns: map[int]*grpc.ClientConn{}}
}

func (c *console) close() {
	for _, conn := range c.conns {
		_ = conn.Close()
	}
}

func (c *console) conn(machine int) *grpc.ClientConn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conns[machine] == nil {
		options := append(rpc.DialOptions(), grpc.WithContextDialer(c.network.Dialer(consoleParty)))
		conn, err := grpc.NewClient(rpc.Target(c.fleet.machines.Addresses()[machine]), options...)
		if err != nil {
			panic(err) // the target and the options are our own
		}
		c.conns[machine] = conn
	}
	return c.conns[machine]
}

func (c *console) adminAt(machine int) pb.AdminClient { return pb.NewAdminClient(c.conn(machine)) }

// ask makes Admin calls at one node, and turns to another for next time if they fail.
func (c *console) ask(call func(pb.AdminClient) error) error {
	machines := c.fleet.inService()
	c.mu.Lock()
	asked := c.asked
	c.mu.Unlock()
	err := call(c.adminAt(machines[asked%len(machines)]))
	if err != nil {
		c.mu.Lock()
		c.asked = asked + 1
		c.mu.Unlock()
	}
	return err
}

// askBriefly is ask for calls that may take commandLimit.
func (c *console) askBriefly(ctx context.Context, call func(context.Context, pb.AdminClient) error) error {
	ctx, cancel := context.WithTimeout(ctx, commandLimit)
	defer cancel()
	return c.ask(func(admin pb.AdminClient) error { return call(ctx, admin) })
}

// progress is the stream of a long Admin call.
type progress = grpc.ServerStreamingClient[pb.Progress]

// command makes a long Admin call and waits for its end.
func (c *console) command(call func(pb.AdminClient) (progress, error)) error {
	return c.ask(func(admin pb.AdminClient) error {
		_, err := streams.Collect(call(admin))
		return err
	})
}

// unless returns the error unless it has a code that says there is nothing left to do.
func unless(err error, code codes.Code) error {
	if status.Code(err) == code {
		return nil
	}
	return err
}
