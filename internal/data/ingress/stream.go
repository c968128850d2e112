package ingress

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// stream is a streaming call. One goroutine may send on it while another receives, and the one
// that receives may outlive the handler.
type stream struct {
	grpc.ServerStream
	ctx context.Context
	// reader and begun belong to the goroutine that receives.
	reader  reader
	begun   bool
	replies mem.BufferPool
	// backlog is nil unless the caller is a client that can go on sending.
	backlog *backlog

	mu    sync.Mutex
	ended bool
	// heldBytes is what the last request takes of the budget, until the next is asked for.
	heldBytes int64
}

func (s *Server) streamHandler(m *method, handle grpc.StreamHandler) grpc.StreamHandler {
	weight := int64(1)
	if m.manyRequests {
		weight = callsPerStream
	}
	return func(server any, inner grpc.ServerStream) error {
		ctx, err := s.guard.Admit(inner.Context(), m.name)
		if err != nil {
			return err
		}
		c := &stream{ServerStream: inner, ctx: ctx, reader: newReader(ctx, m)}
		account := c.reader.account
		if !account.take(calls, weight) {
			return tooManyStreams(m.class, account.budget)
		}
		defer account.give(calls, weight)
		if c.replies = (replyPool{account}); m.manyRequests && !account.budget.keepsSlow {
			c.backlog = &backlog{pool: replyPool{account}}
			if c.replies = c.backlog; m.class == dataClass {
				c.backlog.ahead = c.reader.ahead
			}
		}
		defer c.end()
		return s.guard.Stream(server, c, handle)
	}
}

func (s *stream) Context() context.Context { return s.ctx }

func (s *stream) end() {
	s.mu.Lock()
	s.ended = true
	s.mu.Unlock()
	s.hold(0, stopped)
}

// hold gives back the bytes of the last request, and keeps those of the next unless the call has ended.
func (s *stream) hold(bytes int64, state handlerState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytes, s.heldBytes = s.heldBytes, bytes; s.ended {
		bytes, s.heldBytes, state = bytes+s.heldBytes, 0, stopped
	}
	s.backlog.setState(state)
	s.reader.account.give(s.reader.resource, bytes)
}

func (s *stream) RecvMsg(request any) error {
	s.hold(0, receiving)
	read := s.reader.only
	if s.reader.method.manyRequests {
		read = s.reader.next
	}
	heldBytes, err := read(request)
	switch {
	case err == nil:
		s.hold(heldBytes, handling)
	case errors.Is(err, io.EOF):
		s.hold(heldBytes, finished)
	default:
		s.hold(heldBytes, stopped)
	}
	if code := status.Code(err); s.begun && (code == codes.InvalidArgument || code == codes.ResourceExhausted) {
		// Those codes say that nothing was applied, which earlier requests may have been.
		return status.Error(codes.Aborted, status.Convert(err).Message())
	}
	s.begun = true
	return err
}

func (s *stream) SendMsg(reply any) error {
	if encoded, counted := reply.(rpc.Encoded); counted { // it comes from a Pusher
		return s.ServerStream.SendMsg(encoded)
	}
	encoded, err := forceReply(s.reader.account, s.replies, reply)
	if err != nil {
		return err
	}
	return s.ServerStream.SendMsg(encoded)
}
