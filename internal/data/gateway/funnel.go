package gateway

import (
	"sync"

	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxFunnelBytes bounds the writes that wait in one funnel.
const maxFunnelBytes = 8 << 20

var funnelFull = operation.Refusal(pb.Code_CODE_BUSY, "too many writes are waiting for this key")

// funnel gathers this node's writes of one hot key. It has one batch at the leader at a
// time, and what comes meanwhile makes up the next. So the leader's share of the messages
// grows with the number of nodes and not of clients, and each write keeps its own result.
type funnel struct {
	mu         sync.Mutex
	waiting    []*delivery
	bytes      int
	unanswered int
}

func (f *funnel) push(d *delivery) {
	f.mu.Lock()
	if f.bytes > maxFunnelBytes {
		f.mu.Unlock()
		d.done(funnelFull)
		return
	}
	f.waiting, f.bytes = append(f.waiting, d), f.bytes+operation.Weight(d.op)
	batch := f.take()
	f.mu.Unlock()
	f.send(batch)
}

// take returns the next batch, if the last has been answered. The caller holds mu.
func (f *funnel) take() (batch []*delivery) {
	if f.unanswered == 0 {
		batch, f.waiting, f.bytes = f.waiting, nil, 0
		f.unanswered = len(batch)
	}
	return batch
}

func (f *funnel) send(batch []*delivery) {
	if len(batch) == 0 {
		return
	}
	now := batch[0].gateway.config.Clock.Uptime()
	for _, d := range batch {
		d.stopwatch.batching = d.stopwatch.lap(now)
		done := d.done
		d.done = func(result *pb.Result) {
			done(result)
			f.answered(operation.Final(result))
		}
		d.toLeader()
	}
}

func (f *funnel) answered(final bool) {
	f.mu.Lock()
	f.unanswered--
	batch := f.take()
	f.mu.Unlock()
	if final || len(batch) == 0 {
		f.send(batch)
	} else { // a refusal can come at once, so this would recurse
		go f.send(batch)
	}
}
