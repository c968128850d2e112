package grpcapi

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/data/ingress"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A response takes results until it has this many bytes.
	responseBytes = 768 << 10
	// A stream is not read while this many of its results wait to be sent.
	maxUnsentResults = 4096
	// resultOverheadBytes is more than the numbers and flags of a result take, in memory or encoded.
	resultOverheadBytes = 256
	// A stream may have this many bytes of results waiting before they count against the node's
	// budget for replies. It takes from that budget in steps of the same size.
	resultStepBytes = 32 << 10
)

var noRoom = operation.Refusal(pb.Code_CODE_BUSY, "too many replies are waiting to be sent")

// clientBatch is a client's StreamRequest, which the codec decodes straight into a node's operations.
type clientBatch struct{ peerpb.OpBatch }

func (b *clientBatch) UnmarshalVTUnsafe(request []byte) (err error) {
	b.Ops, err = operation.DecodePublic(request)
	return err
}

// session is one batched stream. Results are sent as they come, so a slow partition
// holds up no other's.
type session struct {
	gateway  *gateway.Gateway
	stream   grpc.ServerStream
	fromPeer bool
	replies  ingress.Replies
	// wake tells the sending goroutine that there is something to send, and drained tells the
	// receiving one that there is room for more results.
	wake, drained syncx.Signal

	mu      sync.Mutex
	ids     []uint64
	results []*pb.Result
	// bytes is the size of the results that wait or are being sent. heldBytes is how much of the
	// node's budget is held for them, which is at least all but resultStepBytes of that.
	bytes, heldBytes int64
	pinged           bool
	// open counts the operations without a result, and ended is why no more will come.
	open  int
	ended error
	gone  bool // nothing more will be sent
}

func newSession(g *gateway.Gateway, stream grpc.ServerStream) *session {
	return &session{gateway: g, stream: stream, replies: ingress.RepliesOf(stream.Context()), wake: syncx.NewSignal(), drained: syncx.NewSignal()}
}

// serve passes requests on to the gateway, and sends the results back until the stream ends.
func (s *session) serve(ops *gateway.Stream) error {
	ctx, cancel := context.WithCancel(s.stream.Context())
	defer cancel()
	defer context.AfterFunc(s.gateway.Open(), cancel)()
	defer s.abandon()
	go s.receive(ctx, ops) // it ends with the stream, which is when this returns

	for {
		response, bytes, ended := s.nextResponse()
		switch {
		case response != nil:
			if err := s.stream.SendMsg(response); err != nil {
				return err
			}
			s.sent(bytes)
			continue
		case errors.Is(ended, io.EOF):
			return nil
		case ended != nil:
			return ended
		}
		select {
		case <-s.wake:
			runtime.Gosched() // more results may be about to come
		case <-ctx.Done():
			return status.Error(codes.Unavailable, "the stream was closed")
		}
	}
}

func (s *session) receive(ctx context.Context, ops *gateway.Stream) {
	for s.awaitRoom(ctx) {
		batch, err := s.nextBatch()
		s.mu.Lock()
		s.ended, s.open = err, s.open+len(batch)
		s.pinged = s.pinged || err == nil && len(batch) == 0
		s.mu.Unlock()
		if len(batch) == 0 {
			s.wake.Raise()
		}
		if err != nil {
			return
		}
		ops.Submit(batch)
	}
}

func (s *session) nextBatch() ([]*peerpb.Op, error) {
	var batch clientBatch
	var message proto.Message = &batch
	if s.fromPeer {
		message = &batch.OpBatch
	}
	if err := s.stream.RecvMsg(message); err != nil {
		return nil, err
	}
	return batch.Ops, nil
}

func (s *session) awaitRoom(ctx context.Context) bool {
	for {
		s.mu.Lock()
		room := len(s.results) < maxUnsentResults
		s.mu.Unlock()
		if room {
			return true
		}
		select {
		case <-s.drained:
		case <-ctx.Done():
			return false
		}
	}
}

// resultBytes returns at least what a result adds to a response.
func resultBytes(result *pb.Result) int64 {
	return int64(resultOverheadBytes + operation.ResultBytes(result))
}

func (s *session) answer(id gateway.OpID, result *pb.Result) {
	bytes := resultBytes(result)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open--; s.gone {
		return
	}
	// A client that does not read its replies must not fill the node's memory. Values that were read
	// can be dropped, but the rest of a write's result cannot. A peer always gets one result through.
	instead := operation.Shed(result, noRoom)
	if !s.makeRoom(bytes, instead == nil || s.fromPeer && len(s.ids) == 0) {
		result = instead
		s.makeRoom(resultBytes(instead), true)
	}
	if s.ids, s.results = append(s.ids, uint64(id)), append(s.results, result); len(s.ids) == 1 {
		s.wake.Raise()
	}
}

// makeRoom counts a result, unless there is no room and it need not be kept. The caller holds mu.
func (s *session) makeRoom(bytes int64, mustKeep bool) bool {
	if lacking := s.bytes + bytes - s.heldBytes - resultStepBytes; lacking > 0 {
		step := max(lacking, resultStepBytes)
		if mustKeep {
			s.replies.Hold(step)
		} else if !s.replies.TryHold(step) {
			return false
		}
		s.heldBytes += step
	}
	s.bytes += bytes
	return true
}

// nextResponse returns what there is to send, and the bytes of its results. Once all is sent,
// it returns why the stream ends.
func (s *session) nextResponse() (response *pb.StreamResponse, bytes int64, ended error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ids) == 0 && !s.pinged {
		if s.open > 0 && errors.Is(s.ended, io.EOF) {
			return nil, 0, nil
		}
		return nil, 0, s.ended
	}
	n := 0
	for ; n < len(s.results) && bytes < responseBytes; n++ {
		if n > 0 && bytes+resultBytes(s.results[n]) > operation.MaxMessageBytes { // a large transaction's result goes alone
			break
		}
		bytes += resultBytes(s.results[n])
	}
	response = &pb.StreamResponse{Ids: s.ids[:n:n], Results: s.results[:n:n], Time: s.gateway.Now().UnixNano(), TakesCombined: s.gateway.TakesCombined()}
	if len(s.results) >= maxUnsentResults {
		s.drained.Raise()
	}
	s.ids, s.results = append(make([]uint64, 0, len(s.ids)), s.ids[n:]...), append(make([]*pb.Result, 0, len(s.ids)), s.results[n:]...)
	s.pinged = false
	return response, bytes, nil
}

// sent stops counting results that gRPC has taken over, since their response is counted now.
func (s *session) sent(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bytes -= bytes; s.heldBytes > s.bytes {
		s.replies.Release(s.heldBytes - s.bytes)
		s.heldBytes = s.bytes
	}
}

func (s *session) abandon() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gone, s.ids, s.results = true, nil, nil
	s.replies.Release(s.heldBytes)
}
