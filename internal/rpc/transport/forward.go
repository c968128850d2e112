package transport

import (
	"cmp"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A shared link also carries the operations that one node forwards to the other, and their results, so
// that they travel in the same frames as raft's messages. All that is known of them belongs to one
// stream. An operation or a result can therefore be lost only when that stream breaks, which both
// nodes notice.

const (
	// Once the operations without a result weigh this much, more are refused as busy.
	maxForwardedBytes = 32 << 20
	// Once this many bytes of results wait to be sent, what a read has found is dropped. The results of
	// writes are small, and the sender's maxForwardedBytes bounds their number.
	maxResultBytes = 8 << 20
	// resultOverheadBytes is more than the numbers and flags of a result take.
	resultOverheadBytes = 128
)

var (
	tooManyForwarded = operation.Refusal(pb.Code_CODE_BUSY, "too many operations are waiting for one node")
	tooManyResults   = operation.Refusal(pb.Code_CODE_BUSY, "too many replies are waiting to be sent")
	notServing       = operation.Refusal(pb.Code_CODE_UNREACHABLE, "the node is still starting")
)

// OpID numbers the operations that one node forwards on one stream, from 0.
type OpID uint64

// OpServer carries out the operations that peers forward. It is called once for each stream, and
// returns the function that takes the stream's operations. That function must not block. It numbers
// the operations from 0, and sees to it that answer is called once for each.
type OpServer func(answer func(OpID, *pb.Result)) (submit func([]*peerpb.Op))

// ServeOps sets who carries out forwarded operations. Those that arrive before it is called are refused.
func (t *Transport) ServeOps(server OpServer) { t.opServer.Store(&server) }

// Forward sends an operation to a peer on their shared link, and calls done exactly once, perhaps before
// it returns. done must not block. If the nodes share no link, Forward does nothing and reports false.
func (t *Transport) Forward(to keyspace.NodeID, op *peerpb.Op, done func(*pb.Result)) bool {
	p, weight := t.peer(to), operation.Weight(op)
	if p == nil {
		return false
	}
	p.mu.Lock()
	s := p.sending()
	shared := s != nil && s.shared.Load()
	full := shared && s.forwarding.weight > maxForwardedBytes
	if shared && !full {
		s.forwarding.ops.push(forwarded{op, done, weight}, weight)
		s.forwarding.weight += weight
		s.wake.Raise()
	}
	p.mu.Unlock()
	if full {
		done(tooManyForwarded)
	}
	return shared
}

type forwarded struct {
	op     *peerpb.Op
	done   func(*pb.Result)
	weight int
}

type answered struct {
	id     OpID
	result *pb.Result
}

// forwarding is the operations and results of one stream. The peer's mu guards it.
type forwarding struct {
	ops    fifo[forwarded]
	sent   map[OpID]forwarded
	nextID OpID
	// weight is that of the operations in ops and in sent.
	weight  int
	results fifo[answered]
}

func (f *forwarding) empty() bool { return len(f.ops.items)+len(f.results.items) == 0 }

// fill moves operations and results into a frame.
func (f *forwarding) fill(frame *peerpb.Frame, config *Config) {
	var dones []func(*pb.Result)
	f.ops.take(frameBytes, func(next forwarded) {
		frame.Ops, dones, f.weight = append(frame.Ops, next.op), append(dones, next.done), f.weight-next.weight
	})
	if len(dones) > 1 && config.Combine != nil && config.Version.Protocol() > version.First {
		frame.Ops, dones = config.Combine(frame.Ops, dones)
	}
	for i, op := range frame.Ops {
		sent := forwarded{op, dones[i], operation.Weight(op)}
		f.sent[f.nextID], f.weight = sent, f.weight+sent.weight
		f.nextID++
	}
	f.results.take(frameBytes, func(next answered) {
		frame.ResultIds, frame.Results = append(frame.ResultIds, uint64(next.id)), append(frame.Results, next.result)
	})
}

// answer queues the result of an operation that the peer has forwarded.
func (s *stream) answer(id OpID, result *pb.Result) {
	s.peer.mu.Lock()
	defer s.peer.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	if s.forwarding.results.bytes > maxResultBytes {
		result = cmp.Or(operation.Shed(result, tooManyResults), result)
	}
	s.forwarding.results.push(answered{id, result}, resultOverheadBytes+operation.ResultBytes(result))
	s.wake.Raise()
}

// receiveOps passes on the operations that the peer has forwarded.
func (s *stream) receiveOps(ops []*peerpb.Op) {
	if server := s.peer.transport.opServer.Load(); s.submit == nil && server != nil {
		s.submit = (*server)(func(id OpID, result *pb.Result) { s.answer(s.refused+id, result) })
	}
	if s.submit != nil {
		s.submit(ops)
		return
	}
	for range ops {
		s.answer(s.refused, notServing)
		s.refused++
	}
}

// receiveResults answers the operations that this node has forwarded, unless it has given up on them.
func (s *stream) receiveResults(ids []uint64, results []*pb.Result) {
	dones := make([]func(*pb.Result), min(len(ids), len(results)))
	s.peer.mu.Lock()
	for i := range dones {
		sent := s.forwarding.sent[OpID(ids[i])]
		delete(s.forwarding.sent, OpID(ids[i]))
		dones[i], s.forwarding.weight = sent.done, s.forwarding.weight-sent.weight
	}
	s.peer.mu.Unlock()
	for i, done := range dones {
		if done != nil {
			done(results[i])
		}
	}
}

// failForwarded answers all operations that wait for a result. Those that were sent may have been applied.
func (s *stream) failForwarded(why string) {
	s.peer.mu.Lock()
	f := &s.forwarding
	queued, sent := f.ops.items, f.sent
	f.ops, f.sent, f.weight = fifo[forwarded]{}, map[OpID]forwarded{}, 0
	s.peer.mu.Unlock()
	why = fmt.Sprintf("node %d: %s", s.peer.node, why)
	for _, unsent := range queued {
		unsent.item.done(operation.Refusal(pb.Code_CODE_UNREACHABLE, why))
	}
	for _, inDoubt := range sent {
		inDoubt.done(operation.Refusal(pb.Code_CODE_UNKNOWN, why))
	}
}
