package work

import (
	"sync"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A node remembers the outcomes of the latest jobs from other nodes, up to this size.
const rememberedBytes = 4 << 20

var forgotten = resultOf(refused(pb.Code_CODE_UNKNOWN, "the node that it was sent to does not remember it"))

// Receive takes work from another node. It does not block.
func (r *Runner) Receive(op *peerpb.Op, done func(*pb.Result)) {
	name := jobName{op.Work.Sender, op.Work.Number}
	switch op.Work.Kind {
	case peerpb.Work_KIND_RUN:
		r.received.begin(name, done)
		r.enqueue(&job{Job: op.Work.Job, done: func(outcome *peerpb.JobOutcome) { r.received.end(name, resultOf(outcome)) }})
		return
	case peerpb.Work_KIND_RECALL:
		r.received.recall(name, done)
		return
	case peerpb.Work_KIND_HOLD:
		r.config.Gateway.HoldWrites(op.Tenant, op.Key)
	case peerpb.Work_KIND_RELEASE:
		r.config.Gateway.ReleaseWrites(op.Tenant, op.Key)
	case peerpb.Work_KIND_FLUSH_SCRIPTS:
		r.Scripts.Forget(keyspace.Tenant(op.Tenant))
	default:
		done(operation.Refusal(pb.Code_CODE_UNREACHABLE, "the node does not know this kind of work"))
		return
	}
	done(new(pb.Result))
}

// resultOf puts an outcome into an inner result. A link that is full drops a result's own value, and says
// that the operation was not applied.
func resultOf(outcome *peerpb.JobOutcome) *pb.Result {
	encoded, _ := outcome.MarshalVT() // it cannot fail
	return &pb.Result{Results: []*pb.Result{{Value: encoded}}}
}

type jobName struct{ sender, number uint64 }

// received keeps other nodes' jobs by their numbers. The zero value is ready.
type received struct {
	mu sync.Mutex
	// running has whom to tell of each job's outcome.
	running map[jobName]func(*pb.Result)
	ended   map[jobName]*pb.Result
	order   []jobName
	bytes   int
}

func (r *received) begin(name jobName, done func(*pb.Result)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running == nil {
		r.running, r.ended = map[jobName]func(*pb.Result){}, map[jobName]*pb.Result{}
	}
	r.running[name] = done
}

func (r *received) end(name jobName, result *pb.Result) {
	r.mu.Lock()
	done := r.running[name]
	delete(r.running, name)
	r.ended[name], r.order, r.bytes = result, append(r.order, name), r.bytes+rememberedSize(result)
	for r.bytes > rememberedBytes {
		oldest := r.order[0]
		r.order, r.bytes = r.order[1:], r.bytes-rememberedSize(r.ended[oldest])
		delete(r.ended, oldest)
	}
	r.mu.Unlock()
	done(result)
}

func rememberedSize(result *pb.Result) int { return 2*jobBytes + operation.ValueBytes(result) }

// recall passes on a job's outcome, once it has one. The link that the job came on is gone.
func (r *received) recall(name jobName, done func(*pb.Result)) {
	r.mu.Lock()
	result, earlier := r.ended[name], r.running[name]
	if earlier != nil {
		r.running[name] = done
	}
	r.mu.Unlock()
	switch {
	case earlier != nil:
		earlier(noAnswer)
	case result != nil:
		done(result)
	default:
		done(forgotten)
	}
}
