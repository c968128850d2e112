package run

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/chaos/internal/proxy"
	"github.com/heatsink-kv/heatsink/internal/rpc/admincall"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// No fault touches the console's own connections.
	consoleParty   proxy.Party = "console"
	commandTimeout             = 3 * time.Second
)

// console makes the harness's own calls to the nodes, which are all but the traffic.
type console struct {
	fleet *fleet
	conns *proxy.Conns
	// turn picks the machine to ask. It moves on to the next one when a call fails.
	turn atomic.Int64
}

func (c *console) conn(machine int) *grpc.ClientConn {
	return c.conns.To(c.fleet.machines.Addresses()[machine])
}

// withAdmin makes Admin calls at one node. If they fail, the next ones go to another.
func (c *console) withAdmin(calls func(pb.AdminClient) error) error {
	machines, turn := c.fleet.inService(), c.turn.Load()
	err := calls(pb.NewAdminClient(c.conn(machines[int(turn)%len(machines)])))
	if err != nil {
		c.turn.Store(turn + 1)
	}
	return err
}

// ask is withAdmin for one call.
func ask[Request, Response any](ctx context.Context, c *console, method admincall.Method[Request, Response], request Request) (response Response, err error) {
	err = c.withAdmin(func(admin pb.AdminClient) error {
		response, err = method(admin, ctx, request)
		return err
	})
	return response, err
}

// command is ask for a call whose response is of no interest. It gives up after commandTimeout.
func command[Request, Response any](ctx context.Context, c *console, method admincall.Method[Request, Response], request Request) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	_, err := ask(ctx, c, method, request)
	return err
}

// longCommand is ask for a call that streams its progress. It waits for the end of the stream.
func longCommand[Request any](ctx context.Context, c *console, method admincall.Method[Request, grpc.ServerStreamingClient[pb.Progress]], request Request) error {
	_, err := ask(ctx, c, admincall.Collected(method), request)
	return err
}

// unless returns err, or nil if err has the given code.
func unless(err error, code codes.Code) error {
	if status.Code(err) == code {
		return nil
	}
	return err
}
