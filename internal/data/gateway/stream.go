package gateway

import (
	"golang.org/x/time/rate"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A stream is sent at most this many routes in a second.
const hintsPerSecond = 50

var limitedHint = &pb.Hint{Limited: true}

// OpID numbers the operations of one stream from 0, in the order in which they were sent.
type OpID uint64

// Stream takes the operations of a sender that numbers and retries them itself: a client library,
// or another node that forwards them.
type Stream struct {
	gateway *Gateway
	client  Client
	origin  origin
	answer  func(OpID, *pb.Result)
	next    OpID
}

// ClientStream returns a stream that calls answer once for each operation, in any order and
// on any goroutine. Answer must not block, nor change a result.
func (g *Gateway) ClientStream(client Client, answer func(OpID, *pb.Result)) *Stream {
	return &Stream{gateway: g, client: client, answer: answer, origin: origin{caller: client.Name, hints: rate.NewLimiter(hintsPerSecond, hintsPerSecond)}}
}

// PeerStream is ClientStream for another node, which has checked and admitted the operations
// already. They are not forwarded again.
func (g *Gateway) PeerStream(answer func(OpID, *pb.Result)) *Stream {
	s := g.ClientStream(Client{}, answer)
	s.origin.forwarded = true
	return s
}

// serveForwarded is PeerStream as a transport.OpServer.
func (g *Gateway) serveForwarded(answer func(transport.OpID, *pb.Result)) func([]*peerpb.Op) {
	return g.PeerStream(func(id OpID, result *pb.Result) { answer(transport.OpID(id), result) }).Submit
}

// Submit makes one attempt at each of some operations, which it takes over. One goroutine calls it.
func (s *Stream) Submit(ops []*peerpb.Op) {
	from := s.gateway.arriving(s.origin)
	for _, op := range ops {
		id := s.next
		if s.next++; from.forwarded {
			s.takeForwarded(from, id, op)
		} else if err := checkStreamed(op, from.at); err != nil {
			s.answer(id, s.gateway.Invalid(op.Kind, err))
		} else {
			s.admit(from, id, s.gateway.begin(s.client, op, from.uptime))
		}
	}
}

func (s *Stream) takeForwarded(from origin, id OpID, op *peerpb.Op) {
	if refusal := checkForwarded(op, s.gateway.config.Version.Protocol()); refusal != nil {
		s.answer(id, refusal)
		return
	}
	s.gateway.dispatch(from, op, func(result *pb.Result) { s.answer(id, result) })
}

func (s *Stream) admit(from origin, id OpID, r request) {
	r.streamed = true
	if refusal, mustWait := r.enter(); mustWait {
		r.wait(func(r request, refusal *pb.Result) { s.attempt(s.gateway.arriving(s.origin), id, r, refusal) })
	} else {
		s.attempt(from, id, r, refusal)
	}
}

func (s *Stream) attempt(from origin, id OpID, r request, refusal *pb.Result) {
	if refusal != nil {
		s.gateway.meterRefusal(r.op.Tenant, max(1+int(r.op.Absorbed), len(r.op.Calls)), refusal)
		s.answer(id, r.end(refusal))
		return
	}
	s.gateway.dispatch(from, r.op, func(result *pb.Result) {
		if r.leave(result) {
			result = asLimited(r.op, result)
		}
		s.answer(id, r.end(result))
	})
}

// asLimited tells a client to stop collapsing, caching or summing calls like this one.
func asLimited(op *peerpb.Op, result *pb.Result) *pb.Result {
	switch hint := result.Hint; {
	case hint != nil:
		return withHint(result, &pb.Hint{Routes: hint.Routes, SpreadPartition: hint.SpreadPartition, Funnel: hint.Funnel, Limited: true})
	case operation.Summable.Of(op.Kind):
		return withHint(result, limitedHint)
	}
	return result
}
