package partition

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Waiting operations may take one part in this many of the node's memory: in all,
// and in one queue, so that a slow partition leaves room for the others.
const (
	allQueuesShare = 12
	oneQueueShare  = 48
)

var (
	// misrouted sends the caller elsewhere. Whoever passes it on adds the routes.
	misrouted = operation.Refusal(pb.Code_CODE_MISROUTED, "the partition has no leader here")
	queueFull = operation.Refusal(pb.Code_CODE_BUSY, "the partition has too much waiting")
	merging   = operation.Refusal(pb.Code_CODE_BUSY, "the partition is being merged")
	undecided = operation.Refusal(pb.Code_CODE_UNKNOWN, "the leader changed before the write was committed")
)

type request struct {
	op   *peerpb.Op
	at   keyspace.Position
	done func(*pb.Result)
	// waited is set for a write that has waited for an intent, and whose turn has come.
	waited bool
	// lockWait, if set, is told for how long a write has waited for intents.
	lockWait *time.Duration
	// asked is set for a read that has met intents, and has asked their deciders.
	asked *verdicts
}

// queueBudget is shared by all queues of a node.
type queueBudget struct {
	memoryBytes int64
	queuedBytes atomic.Int64
}

// newQueue returns a queue for a partition. The system partition has a budget of its own, so that
// clients cannot crowd its requests out.
func (b *queueBudget) newQueue(id keyspace.PartitionID) *queue {
	if id == keyspace.SystemPartition {
		b = &queueBudget{memoryBytes: b.memoryBytes}
	}
	return &queue{budget: b, ready: syncx.NewSignal()}
}

// queue holds requests until one loop takes all that are waiting.
type queue struct {
	budget *queueBudget
	ready  syncx.Signal

	mu      sync.Mutex
	waiting []request
	bytes   int64
	closed  bool
}

// submit queues a request, or answers it with the refusal.
func (q *queue) submit(r request) {
	if refusal := q.push(r); refusal != nil {
		r.done(refusal)
	}
}

// push returns a refusal if the request was not queued. An empty queue takes any
// one request, so that no partition starves.
func (q *queue) push(r request) *pb.Result {
	weight, memory := int64(operation.Weight(r.op)), q.budget.memoryBytes
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		return misrouted
	case len(q.waiting) == 0:
		q.ready.Raise()
	case q.bytes > memory/oneQueueShare || q.budget.queuedBytes.Load() > memory/allQueuesShare:
		return queueFull
	}
	q.waiting = append(q.waiting, r)
	q.bytes += weight
	q.budget.queuedBytes.Add(weight)
	return nil
}

// take returns the oldest requests, until they weigh limitBytes.
func (q *queue) take(limitBytes int64) (taken []request, bytes int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes <= limitBytes {
		taken, bytes, q.waiting = q.waiting, q.bytes, nil
		if len(taken) > 1 { // under load, the next batch will be much the same
			q.waiting = make([]request, 0, min(len(taken), 256))
		}
	} else {
		n := 0
		for ; bytes < limitBytes; n++ {
			bytes += int64(operation.Weight(q.waiting[n].op))
		}
		taken, q.waiting = q.waiting[:n:n], append([]request(nil), q.waiting[n:]...)
		q.ready.Raise()
	}
	q.bytes -= bytes
	q.budget.queuedBytes.Add(-bytes)
	return taken, bytes
}

// close refuses all that waits and all that comes later.
func (q *queue) close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.drain()
}

// drain refuses all that waits.
func (q *queue) drain() { answerAll(q.takeAll(), misrouted) }

func (q *queue) takeAll() []request {
	all, _ := q.take(math.MaxInt64)
	return all
}

func answerAll(requests []request, result *pb.Result) {
	for _, r := range requests {
		r.done(result)
	}
}
