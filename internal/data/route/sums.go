package route

import (
	"context"
	"runtime"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Only deltas up to this size are summed, and only so many, so that no sum overflows.
const (
	maxSummedDelta = 1 << 40
	maxSummedAdds  = 1 << 20
)

var gaveUpWaiting = operation.Refusal(pb.Code_CODE_UNKNOWN, noAnswer)

// sums turns the adds that wait for one hot counter into one write. It has one write under
// way, and what comes meanwhile makes up the next.
type sums struct {
	mu      sync.Mutex
	next    *sum
	writing bool
}

type sum struct {
	// op gains each add's delta until it is sent.
	op     *peerpb.Op
	adds   uint32
	done   chan struct{}
	result *pb.Result
}

func (r *Router) add(ctx context.Context, op *peerpb.Op) *pb.Result {
	key := r.hotWrites.find(op)
	if key == nil || key.limited.Load() || op.RequestId != "" || op.Ttl != 0 || op.Delta > maxSummedDelta || op.Delta < -maxSummedDelta || ctx.Err() != nil {
		return r.addOnce(ctx, op, key)
	}
	joined, first := key.sums.join(op)
	if joined == nil {
		return r.addOnce(ctx, op, key)
	}
	if first {
		go r.writeSums(key) // it ends with the router, if not before
	}
	select {
	case <-joined.done:
	case <-ctx.Done():
		if key.sums.withdraw(joined, op) {
			return tooLate
		}
		return gaveUpWaiting
	}
	if joined.result.Code == pb.Code_CODE_OUT_OF_RANGE { // this add alone might fit
		return r.addOnce(ctx, op, key)
	}
	return joined.result
}

// join returns the sum that an add is now part of, and whether the caller must start the writer.
func (s *sums) join(op *peerpb.Op) (joined *sum, first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = &sum{op: &peerpb.Op{Kind: op.Kind, Tenant: op.Tenant, Key: op.Key, Caller: op.Caller}, done: make(chan struct{})}
	}
	if s.next.adds == maxSummedAdds {
		return nil, false
	}
	s.next.op.Delta += op.Delta
	s.next.adds++
	first, s.writing = !s.writing, true
	return s.next, first
}

// withdraw takes an add out of its sum, unless that has been sent.
func (s *sums) withdraw(joined *sum, op *peerpb.Op) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != joined {
		return false
	}
	joined.op.Delta -= op.Delta
	if joined.adds--; joined.adds == 0 {
		s.next = nil
	}
	return true
}

func (s *sums) take() *sum {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.next
	s.next, s.writing = nil, taken != nil
	return taken
}

func (r *Router) writeSums(key *hotWrite) {
	for {
		runtime.Gosched() // let the callers that were just answered come again
		taken := key.sums.take()
		if taken == nil {
			return
		}
		taken.op.Absorbed = taken.adds - 1
		taken.result = r.addOnce(r.life.ctx, taken.op, key)
		close(taken.done)
	}
}
