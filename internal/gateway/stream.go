package gateway

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/metrics"
	"github.com/heatsink-kv/heatsink/internal/wire"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A response takes results until it has this many bytes.
	responseBytes = 768 << 10
	// A stream is not read while this many of its results wait to be sent.
	maxUnsentResults = 4096
	// smallResultBytes is the size up to which a result is never dropped for want of room.
	smallResultBytes = 1 << 10
)

var noRoom = wire.Refusal(pb.Code_CODE_BUSY, "too many replies are waiting to be sent")

type opStream = grpc.BidiStreamingServer[pb.StreamRequest, pb.StreamResponse]

// session is one batched stream. Results are sent as they come, so a slow partition
// holds up no other's.
type session struct {
	gateway *Gateway
	stream  opStream
	origin  origin
	// wake tells the sender that there is news, and drained the receiver that there is room.
	wake, drained chan struct{}

	mu      sync.Mutex
	ids     []uint64
	results []*pb.Result
	bytes   int64 // of the large results, which also count in gateway.unsentBytes
	pinged  bool
	// open counts the operations without a result, and ended is why no more will come.
	open  int
	ended error
	gone  bool // nothing more will be sent
}

func (g *Gateway) serve(stream opStream, from origin) error {
	s := &session{gateway: g, stream: stream, origin: from, wake: make(chan struct{}, 1), drained: make(chan struct{}, 1)}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(g.ctx, cancel)()
	defer s.abandon()
	go s.receive(ctx) // it ends with the stream, which is when this returns

	for {
		response, ended := s.nextResponse()
		switch {
		case response != nil:
			if err := stream.Send(response); err != nil {
				return err
			}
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

func (s *session) receive(ctx context.Context) {
	for nextID := uint64(0); s.awaitRoom(ctx); {
		request, err := s.stream.Recv()
		s.mu.Lock()
		s.ended, s.open = err, s.open+len(request.GetOps())
		s.pinged = s.pinged || err == nil && len(request.Ops) == 0
		s.mu.Unlock()
		if len(request.GetOps()) == 0 {
			signal(s.wake)
		}
		if err != nil {
			return
		}
		s.dispatch(request, nextID)
		nextID += uint64(len(request.Ops))
	}
}

func (s *session) dispatch(request *pb.StreamRequest, firstID uint64) {
	from := s.origin
	from.at = s.gateway.config.Clock.Now()
	var tooLarge error
	if !from.forwarded {
		tooLarge = checkSize(request.SizeVT())
	}
	for i, op := range request.Ops {
		id, err := firstID+uint64(i), tooLarge
		if err == nil && !from.forwarded {
			err = checkStreamed(op, from.at)
		}
		switch {
		case err != nil:
			s.gateway.requests.End(metrics.Begin(op.Kind), pb.Code_CODE_INVALID)
			s.answer(id, wire.Refusal(pb.Code_CODE_INVALID, err.Error()))
		case from.forwarded:
			s.gateway.dispatch(from, op, func(result *pb.Result) { s.answer(id, result) })
		default:
			s.admit(from, op, id)
		}
	}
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

// largeBytes returns the size of a result that is worth counting. Only reads have such.
func largeBytes(result *pb.Result) int64 {
	if bytes := len(result.Value) + result.Scan.SizeVT(); bytes > smallResultBytes {
		return int64(bytes)
	}
	return 0
}

func (s *session) answer(id uint64, result *pb.Result) {
	g, bytes := s.gateway, largeBytes(result)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open--; s.gone {
		return
	}
	// A client that does not read its replies must not fill the node's memory.
	if bytes > 0 && s.bytes > 0 && g.unsentBytes.Load() > g.config.MemoryBytes/repliesShare {
		result, bytes = noRoom, 0
	}
	if bytes > 0 {
		s.bytes += bytes
		g.unsentBytes.Add(bytes)
	}
	if s.ids, s.results = append(s.ids, id), append(s.results, result); len(s.ids) == 1 {
		signal(s.wake)
	}
}

// nextResponse returns what there is to send or else, once all is sent, why the stream ends.
func (s *session) nextResponse() (*pb.StreamResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.ids) == 0 && !s.pinged {
		if s.open > 0 && errors.Is(s.ended, io.EOF) {
			return nil, nil
		}
		return nil, s.ended
	}
	n, size, large := 0, 0, int64(0)
	for ; n < len(s.results) && size < responseBytes; n++ {
		bytes := largeBytes(s.results[n])
		size, large = size+max(int(bytes), smallResultBytes), large+bytes
	}
	response := &pb.StreamResponse{Ids: s.ids[:n:n], Results: s.results[:n:n], Time: s.gateway.config.Clock.Now().UnixNano()}
	if len(s.results) >= maxUnsentResults {
		signal(s.drained)
	}
	s.ids, s.results = append(make([]uint64, 0, len(s.ids)), s.ids[n:]...), append(make([]*pb.Result, 0, len(s.ids)), s.results[n:]...)
	s.pinged, s.bytes = false, s.bytes-large
	s.gateway.unsentBytes.Add(-large)
	return response, nil
}

func (s *session) abandon() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gone = true
	s.gateway.unsentBytes.Add(-s.bytes)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
