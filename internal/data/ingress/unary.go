package ingress

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// unaryCall is a call with one request and one reply.
type unaryCall struct {
	reader
	// request is set once it has been read, and heldBytes is what it takes of the budget.
	request   proto.Message
	heldBytes int64
}

func (s *Server) unaryHandler(m *method, handle grpc.MethodHandler) grpc.MethodHandler {
	return func(server any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		ctx, err := s.guard.Admit(ctx, m.name)
		if err != nil {
			return nil, err
		}
		c := &unaryCall{reader: newReader(ctx, m)}
		if !c.account.take(calls, 1) {
			return nil, errTooManyCalls
		}
		defer c.end()
		run := func() (any, error) { return handle(server, ctx, c.decode, intercept) }
		if m.readOnly {
			return c.read(ctx, run)
		}
		reply, err := run()
		if err != nil {
			return nil, err
		}
		return forceReply(c.account, replyPool{c.account}, reply)
	}
}

func (c *unaryCall) end() {
	c.account.give(requestBytes, c.heldBytes)
	c.account.give(calls, 1)
}

func (c *unaryCall) decode(request any) (err error) {
	if c.request != nil { // the handler is being run again
		proto.Merge(request.(proto.Message), c.request)
		return nil
	}
	c.request = request.(proto.Message)
	c.heldBytes, err = c.only(request)
	return err
}

// read runs a handler that changes nothing. If a large reply finds no room, it drops the reply,
// waits for room while holding nothing, and runs the handler again.
func (c *unaryCall) read(ctx context.Context, run func() (any, error)) (any, error) {
	var reserved int64
	for {
		reply, err := run()
		if err != nil {
			c.account.give(replyBytes, reserved)
			return nil, err
		}
		size := rpc.Size(reply)
		bytes := bufferBytes(size)
		switch {
		case reserved > 0 || bytes == int64(bufferSizes[0]):
			c.account.force(replyBytes, bytes-reserved)
		case !c.account.take(replyBytes, bytes):
			if reserved = bytes; !c.account.awaitReplyRoom(ctx, bytes) {
				return nil, errNoReplyRoom
			}
			continue
		}
		return encode(replyPool{c.account}, reply, size)
	}
}
