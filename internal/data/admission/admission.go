// Package admission decides which of the operations that clients send to a node go ahead,
// which wait, and which are refused. An operation has to pass two things in turn:
//
//   - the limits that operators have set, which hold for the whole cluster;
//   - a window on the work under way, behind which tenants, callers and keys take turns.
//
// A tenant, caller or key that the queue refuses while others go on is said to be throttled.
//
// What nodes send each other, and what they do for themselves, never comes here. Nothing
// here waits for the controller.
package admission

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/quota"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Config is the node that an admitter works for.
type Config struct {
	Node  keyspace.NodeID
	Peers Peers
	// Now is the cluster's time, by which limits end and deadlines pass.
	Now func() time.Time
	// CPUWait says how long work has waited for a CPU since the last call. SchedulerWait gives one.
	CPUWait func() time.Duration
	// Shortage, if set, is told on every tick whether the node is short of CPU.
	Shortage *syncx.Shortage
	// QueueBytes bounds the operations that wait.
	QueueBytes int64
	// Stored is as in quota.Config.
	Stored func(*quota.Account) []*peerpb.StoredRange
}

// Mode says whether a node throttles of its own accord. Its queue is bounded in any case.
type Mode int32

// The modes.
const (
	On Mode = iota
	Observe
	Off
)

// Request is an operation and who sent it.
type Request struct {
	Op     *peerpb.Op
	Caller string
	// Batched marks a call of a batch that the node has begun. The node avoids refusing such a call,
	// which would waste the rest of its batch.
	Batched bool
}

// Pass records what an admitted operation has been charged. The operation hands it back when it
// leaves.
type Pass struct {
	limits []*limit
	work   work
	// since is when the operation went ahead, if it is among those that are timed.
	since time.Duration
}

// Admitter is safe for concurrent use. An operation that meets no limit or queue
// takes no lock, unless it is sampled.
type Admitter struct {
	config  Config
	started time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// drawDue wakes drawLoop, and roomMade wakes the pump.
	drawDue, roomMade chan struct{}

	setting sync.Mutex // guards specs, and is held to replace limits
	specs   []*pb.Limit
	limits  atomic.Pointer[limitTable]
	quotas  *quota.Quotas

	mode      atomic.Int32
	underWay  atomic.Int64 // work
	window    atomic.Int64 // work
	anyQueued atomic.Bool  // written under mu
	cpuWait   atomic.Int64 // a time.Duration, smoothed over four ticks
	sampler   sampler
	stalls    stalls

	mu      sync.Mutex
	backlog backlog
	batches openBatches
	sizer   sizer
	closed  bool
}

// New returns an admitter with no limits.
func New(config Config) *Admitter {
	a := &Admitter{config: config, started: time.Now(), drawDue: make(chan struct{}, 1), roomMade: make(chan struct{}, 1)}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.limits.Store(new(limitTable))
	a.window.Store(int64(narrowestWindow))
	a.backlog.refused, a.batches.tenants = crowds{}, map[keyspace.Tenant]*tenantBatches{}
	a.stalls.prompt = rate.NewLimiter(promptRefusals, 5*promptRefusals)
	a.quotas = quota.New(quota.Config{Node: config.Node, Peers: config.Peers, Stored: config.Stored, WaitingBytes: config.QueueBytes})
	a.workers.Go(func() { a.quotas.Run(a.ctx) })
	a.workers.Go(a.pump)
	a.workers.Go(a.drawLoop)
	return a
}

// Close refuses what waits, and stops the admitter.
func (a *Admitter) Close() {
	a.cancel()
	a.workers.Wait()
}

// Quotas returns the storage limits, for the partitions to hold their writes to.
func (a *Admitter) Quotas() *quota.Quotas { return a.quotas }

// SetMode turns throttles on or off, from the next tick.
func (a *Admitter) SetMode(mode Mode) { a.mode.Store(int32(mode)) }

// uptime is the clock of this package. It is never 0, so that 0 can mean "not set".
func (a *Admitter) uptime() time.Duration { return time.Since(a.started) + 1 }

// Enter refuses an operation, lets it go ahead, or reports that the caller must call Wait. The caller
// must call Leave for every operation that goes ahead.
func (a *Admitter) Enter(r Request) (pass Pass, refusal *pb.Result, mustWait bool) {
	pass = Pass{limits: a.limits.Load().of(r.Op.Tenant), work: workOf(r.Op)}
	if len(pass.limits) > 0 {
		if refusal := a.charge(pass.limits, r); refusal != nil {
			return pass, refusal, false
		}
	}
	if a.sampler.pick() {
		pass.since = a.uptime()
	}
	if a.anyQueued.Load() || a.underWay.Load() >= a.window.Load() {
		return pass, nil, true
	}
	a.underWay.Add(int64(pass.work))
	return pass, nil, false
}

// Leave takes the result of an operation that went ahead. It reports whether a limit that
// the operation is under is being reached.
func (a *Admitter) Leave(r Request, pass Pass, result *pb.Result) (limited bool) {
	a.underWay.Add(-int64(pass.work))
	if a.anyQueued.Load() {
		signal(a.roomMade)
	}
	if pass.since != 0 && operation.Final(result) {
		a.sampler.add(a.uptime() - pass.since)
	}
	return len(pass.limits) > 0 && a.conclude(pass.limits, r, result)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
