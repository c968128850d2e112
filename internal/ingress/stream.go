package ingress

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/wire"
)

// blockedCheck is how often a stream is looked at while its caller takes no replies.
const blockedCheck = 100 * time.Millisecond

// stream is a streaming call. One goroutine may send on it while another receives, and the one
// that receives may outlive the handler.
type stream struct {
	grpc.ServerStream
	ctx context.Context
	// reader and begun belong to the goroutine that receives.
	reader reader
	begun  bool
	// blocked fires during a send that lasts. It is nil if the caller cannot send meanwhile.
	blocked *time.Timer

	mu                        sync.Mutex
	sending, receiving, ended bool
	// heldBytes is what the last request takes of the budget, until the next is asked for.
	// windowBytes is set while gRPC may be buffering requests that nobody reads.
	heldBytes, windowBytes int64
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
			return errTooManyCalls
		}
		defer account.give(calls, weight)
		if m.manyRequests && !account.budget.patient {
			c.blocked = time.AfterFunc(time.Hour, c.checkBlocked)
			c.blocked.Stop()
		}
		defer c.update(func() { c.ended = true })
		return s.guard.Stream(server, c, handle)
	}
}

func (s *stream) Context() context.Context { return s.ctx }

// update changes the stream's state, and gives back what it then no longer needs.
func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if s.receiving || s.ended {
		s.reader.account.give(requestBytes, s.heldBytes+s.windowBytes)
		s.heldBytes, s.windowBytes = 0, 0
	}
}

func (s *stream) RecvMsg(request any) (err error) {
	var heldBytes int64
	s.update(func() { s.receiving = true })
	defer s.update(func() { s.receiving, s.heldBytes = false, heldBytes })
	if !s.reader.method.manyRequests {
		heldBytes, err = s.reader.only(request)
		return err
	}
	heldBytes, err = s.reader.next(request)
	if code := status.Code(err); s.begun && (code == codes.InvalidArgument || code == codes.ResourceExhausted) {
		// Those codes say that nothing was applied, which earlier requests may have been.
		return status.Error(codes.Aborted, status.Convert(err).Message())
	}
	s.begun = true
	return err
}

func (s *stream) SendMsg(reply any) error {
	encoded, err := forceReply(s.reader.account, reply)
	if err != nil {
		return err
	}
	if s.blocked != nil {
		s.update(func() { s.sending = true })
		s.blocked.Reset(blockedCheck)
		defer s.blocked.Stop()
		defer s.update(func() { s.sending = false })
	}
	return s.ServerStream.SendMsg(encoded)
}

// checkBlocked deals with a caller that sends requests and reads no replies. The handler then
// stops receiving, and gRPC buffers up to a whole flow-control window of requests. If the budget
// has no room for that, only closing the connection frees it.
func (s *stream) checkBlocked() {
	account := s.reader.account
	s.update(func() {
		switch {
		case !s.sending || s.ended:
			return
		case s.receiving || s.windowBytes > 0:
		case account.take(requestBytes, wire.StreamWindowBytes):
			s.windowBytes = wire.StreamWindowBytes
		default:
			account.hangUp()
			return
		}
		s.blocked.Reset(blockedCheck)
	})
}
