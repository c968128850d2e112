package admin

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// forwarder gets calls to the controller, wherever that runs.
type forwarder struct {
	cluster   keyspace.ClusterID
	agent     *agent.Agent
	transport *transport.Transport
}

// checkCluster refuses a caller whose request names another cluster, or that is no member and
// claims to speak for somebody else.
func (f forwarder) checkCluster(ctx context.Context) error {
	for _, named := range metadata.ValueFromIncomingContext(ctx, rpc.ClusterHeader) {
		if keyspace.ClusterID(named) != f.cluster {
			return status.Errorf(codes.PermissionDenied, "this node is of cluster %s, not %.64q", f.cluster, named)
		}
	}
	if len(metadata.ValueFromIncomingContext(ctx, auth.ActorHeader)) > 0 && !f.fromMember(ctx) {
		return status.Errorf(codes.PermissionDenied, "the header %s is for the cluster's own nodes", auth.ActorHeader)
	}
	return nil
}

// fromMember reports whether another member has made a call.
func (f forwarder) fromMember(ctx context.Context) bool {
	_, err := f.transport.Caller(ctx)
	return err == nil
}

// atController runs a call on the controller: through here if this node runs it, and otherwise through
// there. It retries while the controller is unavailable, so every call must be safe to repeat. A call
// that another member has forwarded is never forwarded again.
func (f forwarder) atController(
	ctx context.Context, timeout time.Duration, here func(*controller.Controller) error, there func(context.Context, pb.AdminClient) error,
) error {
	if err := f.checkCluster(ctx); err != nil {
		return err
	}
	forwarded := f.fromMember(ctx)
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)*3/4) // leaves time to say why
	}
	for since := time.Now(); ; {
		began, err := time.Now(), controller.ErrNoController
		if c := f.agent.Controller(); c != nil {
			err = here(c)
		} else if !forwarded {
			err = f.forward(ctx, there)
		}
		if status.Code(err) != codes.Unavailable || forwarded {
			return err
		}
		if time.Since(began) > timeout {
			since = time.Now() // a long call that was cut short gets to wait anew
		}
		if time.Since(since) > timeout || !syncx.Sleep(ctx, retryInterval) {
			return err
		}
	}
}

// forward sends a call to the controller's node, in the name of its caller. It gives up as soon as
// that node stops taking this one's reports.
func (f forwarder) forward(ctx context.Context, call func(context.Context, pb.AdminClient) error) error {
	conn, contact, err := f.agent.ControllerConn()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(auth.PassActor(ctx))
	defer cancel()
	defer context.AfterFunc(contact.Lasts, cancel)()
	err = call(ctx, pb.NewAdminClient(conn))
	// PERMISSION_DENIED comes from another node that has taken the address.
	if code := status.Code(err); code == codes.PermissionDenied || code == codes.Canceled {
		return controller.ErrNoController
	}
	return err
}

// ask is atController for a unary call.
func ask[Request, Response any](
	ctx context.Context, f forwarder, request *Request,
	there func(pb.AdminClient, context.Context, *Request, ...grpc.CallOption) (*Response, error),
	here func(*controller.Controller) (*Response, error),
) (response *Response, err error) {
	err = f.atController(ctx, electionTimeout, func(c *controller.Controller) (err error) {
		response, err = here(c)
		return err
	}, func(ctx context.Context, admin pb.AdminClient) (err error) {
		response, err = there(admin, ctx, request)
		return err
	})
	return response, err
}

// askOverview is like ask, for a call that needs the controller's overview.
func askOverview[Request, Response any](
	ctx context.Context, f forwarder, request *Request,
	there func(pb.AdminClient, context.Context, *Request, ...grpc.CallOption) (*Response, error),
	here func(*controller.Controller, *controller.Overview) (*Response, error),
) (*Response, error) {
	return ask(ctx, f, request, there, func(c *controller.Controller) (*Response, error) {
		o, err := c.Overview(ctx)
		if err != nil {
			return nil, err
		}
		return here(c, o)
	})
}

type progressStream = grpc.ServerStreamingServer[pb.Progress]

// command is atController for a call that reports progress.
func command[Request any](
	f forwarder, request *Request, stream progressStream,
	there func(pb.AdminClient, context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[pb.Progress], error),
	here func(*controller.Controller, func(*pb.Progress)) error,
) error {
	// A send fails only when the caller has left, which also ends the stream's context.
	send := func(progress *pb.Progress) { _ = stream.Send(progress) }
	return f.atController(stream.Context(), electionTimeout, func(c *controller.Controller) error {
		return here(c, send)
	}, func(ctx context.Context, admin pb.AdminClient) error {
		lines, err := there(admin, ctx, request)
		for err == nil {
			var progress *pb.Progress
			if progress, err = lines.Recv(); err == nil {
				send(progress)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
}
