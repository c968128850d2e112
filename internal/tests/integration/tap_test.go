package integration

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// tap sits on a Go client's streams. It notes the lane of each operation, and can
// lose a reply or refuse an attempt.
type tap struct {
	mu       sync.Mutex
	lanes    []uint32 // of each attempt sent
	answered []uint32 // of each attempt that need not be repeated at its address
	loss     *loss
	refusing map[uint32]bool
}

// loss is the next successful reply being lost with its stream. The retry is held
// back until resume is closed.
type loss struct {
	happened bool // guarded by tap.mu
	lost     chan struct{}
	resume   chan struct{}
}

func (c cluster) tappedClient() (*client.Client, *tap) {
	t := &tap{refusing: map[uint32]bool{}}
	intercept := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, options...)
		return &tappedStream{ClientStream: stream, tap: t}, err
	}
	return c.Client(client.WithDialOptions(grpc.WithChainStreamInterceptor(intercept))), t
}

// during returns the lanes of the operations that some calls sent, in order of lane.
func (t *tap) during(calls func()) []uint32 {
	t.mu.Lock()
	t.lanes, t.answered = nil, nil
	t.mu.Unlock()
	calls()
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(slices.Values(t.lanes))
}

// lookups returns the lanes in which a call looked, in order of lane. An attempt that was
// turned away, as any is while its partition splits or changes leader, counts as a repeat.
func (t *tap) lookups(call func()) (lanes []uint32, repeats int) {
	sent := t.during(call)
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(slices.Values(t.answered)), len(sent) - len(t.answered)
}

// refuseNext answers the next attempt in a lane as a partition without a leader would.
func (t *tap) refuseNext(lane uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refusing[lane] = true
}

func (t *tap) loseNextReply() *loss {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.loss = &loss{lost: make(chan struct{}), resume: make(chan struct{})}
	return t.loss
}

type tappedStream struct {
	grpc.ClientStream
	tap   *tap
	lanes []uint32 // by the operation's number; guarded by tap.mu
}

func (s *tappedStream) SendMsg(message any) error {
	ops := message.(*peerpb.OpBatch).GetOps()
	s.tap.mu.Lock()
	for _, op := range ops {
		s.lanes, s.tap.lanes = append(s.lanes, op.GetLane()), append(s.tap.lanes, op.GetLane())
	}
	loss := s.tap.loss
	held := len(ops) > 0 && loss != nil && loss.happened
	s.tap.mu.Unlock()
	if held {
		select {
		case <-loss.resume:
		case <-s.Context().Done():
		}
	}
	return s.ClientStream.SendMsg(message)
}

func (s *tappedStream) RecvMsg(message any) error {
	if err := s.ClientStream.RecvMsg(message); err != nil {
		return err
	}
	response := message.(*pb.StreamResponse)
	succeeded := slices.ContainsFunc(response.GetResults(), func(r *pb.Result) bool { return r.GetCode() == pb.Code_CODE_OK })
	s.tap.mu.Lock()
	defer s.tap.mu.Unlock()
	if loss := s.tap.loss; succeeded && loss != nil && !loss.happened {
		loss.happened = true
		close(loss.lost)
		return status.Error(codes.Unavailable, "the reply was lost")
	}
	for i, id := range response.GetIds() {
		lane := s.lanes[id]
		if s.tap.refusing[lane] {
			delete(s.tap.refusing, lane)
			response.Results[i] = operation.Refusal(pb.Code_CODE_MISROUTED, "the tap refused it")
		}
		if result := response.GetResults()[i]; operation.Final(result) || operation.Elsewhere(result) {
			s.tap.answered = append(s.tap.answered, lane)
		}
	}
	return nil
}
