package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const (
	// A pin keeps replaced data on disk, so a node has few, and none for good.
	maxPinSessions = 8
	maxPinLife     = 6 * time.Hour
)

var (
	errPinReleased = errors.New("the pinned data has been released")
	errPinTooOld   = fmt.Errorf("a node keeps data pinned for at most %s", maxPinLife)
)

// PinSession is one backup's hold on this node. The work is done on a goroutine of the
// host's, so that the pin is released before the store closes.
type PinSession struct {
	ctx   context.Context
	calls chan pinCall
}

type pinCall struct {
	request *peerpb.PinRequest
	answer  chan<- pinAnswer
}

type pinAnswer struct {
	reply *peerpb.PinReply
	err   error
}

// OpenPinSession returns a session that lasts until the context ends.
func (h *Host) OpenPinSession(ctx context.Context) (*PinSession, error) {
	if h.pinSessions.Add(1) > maxPinSessions {
		h.pinSessions.Add(-1)
		return nil, fmt.Errorf("it takes part in %d backups already", maxPinSessions)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, maxPinLife, errPinTooOld)
	stop := context.AfterFunc(h.ctx, cancel)
	s := &PinSession{ctx: ctx, calls: make(chan pinCall)}
	h.spawn(func() { // if the host is closing, so is the session
		defer h.pinSessions.Add(-1)
		defer stop()
		defer cancel()
		s.serve(&pinner{host: h})
	})
	return s, nil
}

func (s *PinSession) serve(p *pinner) {
	defer p.close()
	for {
		select {
		case call := <-s.calls:
			reply, err := p.answer(s.ctx, call.request)
			if call.answer <- (pinAnswer{reply, err}); err != nil {
				return
			}
		case <-s.ctx.Done():
			return
		}
	}
}

// Ask carries out one step. An error ends the session.
func (s *PinSession) Ask(request *peerpb.PinRequest) (*peerpb.PinReply, error) {
	answers := make(chan pinAnswer, 1)
	select {
	case s.calls <- pinCall{request, answers}:
		answer := <-answers
		return answer.reply, answer.err
	case <-s.ctx.Done():
	}
	if errors.Is(context.Cause(s.ctx), errPinTooOld) {
		return nil, errPinTooOld
	}
	return nil, errPinReleased
}

// Pin lasts as long as its stream, which gRPC's keepalive ends if the caller's node is gone.
func (s service) Pin(stream peerpb.Partitions_PinServer) error {
	if _, err := s.host.config.Transport.Caller(stream.Context()); err != nil {
		return err
	}
	session, err := s.host.OpenPinSession(stream.Context())
	if err != nil {
		return status.Error(codes.ResourceExhausted, err.Error())
	}
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		reply, err := session.Ask(request)
		if err != nil {
			return status.Error(codes.Aborted, err.Error())
		}
		if err := stream.Send(reply); err != nil {
			return err
		}
	}
}
