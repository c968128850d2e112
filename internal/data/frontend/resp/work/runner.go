// Package work runs the Redis commands that read and then write: scripts, MULTIs, APPEND and their like.
// Such a job goes to the node that leads its first key, and waits in that key's line. The node runs all
// that wait in a line against one view, one after another, and commits them as one transaction. So a hot
// key costs one read and one write for a whole group, where retries would collapse.
//
// Where a job runs is only a matter of speed, since the commit checks all that the group has read.
package work

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/shared"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	maxGroupJobs = 1024
	// Waiting jobs may take one part in waitingShare of the node's memory.
	waitingShare = 24
	jobBytes     = 256
)

// Gateway is what a runner needs of its node's gateway. A gateway.WorkRouter has it all.
type Gateway interface {
	Now() time.Time
	LeaderOf(tenant string, key []byte) keyspace.NodeID
	Send(to keyspace.NodeID, op *peerpb.Op, done func(*pb.Result)) bool
	Count(op *peerpb.Op, valueBytes int)
	HoldWrites(tenant string, key []byte)
	ReleaseWrites(tenant string, key []byte)
}

// Config is the node that a runner works for.
type Config struct {
	Node    keyspace.NodeID
	Gateway Gateway
	// Router takes the groups' reads and commits. They are not admitted, since each job has been.
	Router view.Cluster
	// Peers returns the cluster's nodes.
	Peers       func() map[keyspace.NodeID]string
	MemoryBytes int64
	Counts      *metrics.RESP
	// CheckUnprotected fails if an operator has protected a tenant from being flushed.
	CheckUnprotected func(context.Context, keyspace.Tenant) error
}

// Runner is safe for concurrent use. Every node has one, whether or not it takes Redis clients itself.
type Runner struct {
	Scripts *shared.Scripts
	Cursors *shared.Cursors

	config Config
	engine *script.Engine
	// sender and lastNumber number the jobs that this node sends.
	sender     uint64
	lastNumber atomic.Uint64
	received   received

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	// mu is also held to cancel ctx, and to start a worker.
	mu sync.Mutex
	// lines has an entry for each key whose line a worker serves.
	lines        map[lineName][]*job
	waitingBytes int
}

type lineName struct{ tenant, key string }

// MayFlush fails if an operator has protected a tenant from FLUSHALL and FLUSHDB.
func (r *Runner) MayFlush(ctx context.Context, tenant keyspace.Tenant) error {
	return r.config.CheckUnprotected(ctx, tenant)
}

// New returns a runner, whose Receive must be given the work that other nodes send.
func New(config Config) *Runner {
	r := &Runner{
		Scripts: shared.NewScripts(config.Router, config.MemoryBytes), Cursors: shared.NewCursors(config.Router),
		config: config, engine: script.NewEngine(config.MemoryBytes), sender: rand.Uint64(), lines: map[lineName][]*job{},
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// Close ends all jobs.
func (r *Runner) Close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.workers.Wait()
}

func refused(code pb.Code, why string) *peerpb.JobOutcome {
	return &peerpb.JobOutcome{Refusal: operation.Refusal(code, why)}
}

// enqueue puts a job into its line on this node. It does not block.
func (r *Runner) enqueue(j *job) {
	j.bytes = jobBytes + j.SizeVT()
	if refusal := r.join(lineName{j.Tenant, string(j.Key)}, j); refusal != nil {
		j.done(refusal)
	}
}

func (r *Runner) join(name lineName, j *job) (refusal *peerpb.JobOutcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting, served := r.lines[name]
	switch {
	case r.ctx.Err() != nil:
		return refused(pb.Code_CODE_UNREACHABLE, "the node is stopping")
	case int64(r.waitingBytes) > r.config.MemoryBytes/waitingShare:
		return refused(pb.Code_CODE_BUSY, "too many transactions and scripts are waiting")
	case len(j.Key) == 0: // it has no line, since it would hold up jobs that have nothing to do with it
		r.workers.Go(func() { r.runAll([]*job{j}, nil) })
		return nil
	case !served:
		r.workers.Go(func() {
			var latest *view.Record
			for jobs := r.take(name); len(jobs) > 0; jobs = r.take(name) {
				latest = r.runAll(jobs, latest)
			}
		})
	}
	r.lines[name], r.waitingBytes = append(waiting, j), r.waitingBytes+j.bytes
	return nil
}

// take returns a line's next jobs. If there are none, the line ends.
func (r *Runner) take(name lineName) []*job {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting := r.lines[name]
	n := min(len(waiting), maxGroupJobs)
	if r.lines[name] = waiting[n:]; n == 0 {
		delete(r.lines, name)
	}
	for _, j := range waiting[:n] {
		r.waitingBytes -= j.bytes
	}
	return waiting[:n:n]
}
