package admin

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// atController runs a call on the controller: through here if this node runs it, and otherwise through
// there. It retries while the controller is unavailable, so every call must be safe to repeat. A call
// that another member has forwarded is never forwarded again.
func (s *Server) atController(
	ctx context.Context, timeout time.Duration, here func(*controller.Controller) error, there func(context.Context, pb.AdminClient) error,
) error {
	if err := s.checkCluster(ctx); err != nil {
		return err
	}
	_, notPeer := s.config.Transport.Caller(ctx)
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)*3/4) // leaves time to say why
	}
	for since := time.Now(); ; {
		began, err := time.Now(), controller.ErrNoController
		if c := s.config.Agent.Controller(); c != nil {
			err = here(c)
		} else if notPeer != nil {
			err = s.forward(ctx, there)
		}
		if status.Code(err) != codes.Unavailable || notPeer == nil {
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

// forward sends a call to the controller's node. It gives up as soon as that node stops taking this
// one's reports.
func (s *Server) forward(ctx context.Context, call func(context.Context, pb.AdminClient) error) error {
	contact := s.config.Agent.Contact()
	if contact == nil {
		return controller.ErrNoController
	}
	conn, err := s.config.Transport.Conn(contact.Node)
	if err != nil {
		return controller.ErrNoController
	}
	ctx, cancel := context.WithCancel(ctx)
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
	ctx context.Context, s *Server, request *Request,
	there func(pb.AdminClient, context.Context, *Request, ...grpc.CallOption) (*Response, error),
	here func(*controller.Controller) (*Response, error),
) (response *Response, err error) {
	err = s.atController(ctx, electionTimeout, func(c *controller.Controller) (err error) {
		response, err = here(c)
		return err
	}, func(ctx context.Context, admin pb.AdminClient) (err error) {
		response, err = there(admin, ctx, request)
		return err
	})
	return response, err
}

type progressStream = grpc.ServerStreamingServer[pb.Progress]

// command is atController for a call that reports progress.
func command[Request any](
	s *Server, request *Request, stream progressStream,
	there func(pb.AdminClient, context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[pb.Progress], error),
	here func(*controller.Controller, func(*pb.Progress)) error,
) error {
	return runCommand(stream.Context(), s, request, sender(stream), there, here)
}

// sender returns a function that sends progress and ignores errors. A send fails only when the caller
// has left, which also ends the stream's context.
func sender(stream progressStream) func(*pb.Progress) {
	return func(progress *pb.Progress) { _ = stream.Send(progress) }
}

// runCommand is like command, for a caller that may have no stream.
func runCommand[Request any](
	ctx context.Context, s *Server, request *Request, send func(*pb.Progress),
	there func(pb.AdminClient, context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[pb.Progress], error),
	here func(*controller.Controller, func(*pb.Progress)) error,
) error {
	return s.atController(ctx, electionTimeout, func(c *controller.Controller) error {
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
