package ingress

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// An open call is allowed for at this much of the node's memory. A stream of requests also
	// has results and gRPC's send buffer waiting, so it counts as several calls.
	callBytes      = 32 << 10
	callsPerStream = 4
	// A watch is allowed for at this much.
	watchBytes = 40 << 10
	// Clients' requests, and the replies that wait for them, may each take one part in this
	// many of the node's memory.
	requestsShare = 8
	repliesShare  = 16
	// smallBytes is the size up to which a message may use a budget's reserve, so that small
	// calls go on while large ones have filled the budget.
	smallBytes = 32 << 10

	// While a budget is full, a connection has stallTimeout to send the requests that it has
	// begun and to read the replies that wait for it. Otherwise it is closed.
	stallTimeout  = 5 * time.Second
	sweepInterval = stallTimeout / 10
)

type resource int

const (
	calls resource = iota
	// The requests of streams are counted apart from other calls'. Those can wait long for a
	// partition, and a stream that finds no room has to be ended with all that is under way on it.
	requestBytes
	streamedBytes
	replyBytes
	resources
)

// meter counts one resource over all connections.
type meter struct {
	used atomic.Int64
	// Small amounts may go past the limit by the reserve.
	limit, reserve int64
}

// connectionShare returns how much of a limit one connection may take. It is large because
// one connection may be a proxy, or the only application.
func connectionShare(limit int64) int64 { return limit * 3 / 4 }

func (m *meter) limitFor(amount int64) int64 {
	if amount <= smallBytes {
		return m.limit + m.reserve
	}
	return m.limit
}

// budget is what the calls of one class may hold.
type budget struct {
	meters [resources]meter
	// keepsSlow is set if connections are never closed for being slow.
	keepsSlow bool
	sweeps    *rate.Limiter
	// freed, if anyone waits for room, is closed when reply bytes are given back.
	freed atomic.Pointer[chan struct{}]
	// accounts has the *account of each open connection as a key.
	accounts sync.Map
}

type budgets [classes]*budget

func newBudgets(memoryBytes int64) *budgets {
	const mib = 1 << 20
	b := &budgets{
		dataClass:        newBudget(memoryBytes/callBytes, memoryBytes/requestsShare, memoryBytes/repliesShare),
		watchClass:       newBudget(memoryBytes/watchBytes, memoryBytes/repliesShare, memoryBytes/repliesShare),
		adminClass:       newBudget(1024, 32*mib, memoryBytes/repliesShare),
		peerClass:        newBudget(memoryBytes/callBytes, max(memoryBytes/4, 128*mib), memoryBytes/repliesShare),
		probeClass:       newBudget(1024, mib, mib),
		healthWatchClass: newBudget(memoryBytes/callBytes/callsPerStream, mib, mib),
	}
	b[peerClass].keepsSlow = true // a peer's connection also carries raft
	return b
}

func newBudget(maxCalls, maxRequestBytes, maxReplyBytes int64) *budget {
	return &budget{sweeps: rate.NewLimiter(rate.Every(sweepInterval), 1), meters: [resources]meter{
		calls:         {limit: maxCalls},
		requestBytes:  {limit: maxRequestBytes, reserve: maxRequestBytes / 4},
		streamedBytes: {limit: maxRequestBytes, reserve: maxRequestBytes / 4},
		replyBytes:    {limit: maxReplyBytes, reserve: maxReplyBytes / 4},
	}}
}

// nextFreed returns a channel that is closed when reply bytes are next given back.
func (b *budget) nextFreed() <-chan struct{} {
	for {
		if freed := b.freed.Load(); freed != nil {
			return *freed
		}
		b.freed.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func (b *budget) wake() {
	if freed := b.freed.Load(); freed != nil && b.freed.CompareAndSwap(freed, nil) {
		close(*freed)
	}
}

// sweep is called when the budget is found full. It closes the connections that have stalled,
// since nothing else takes back a reply that gRPC is waiting to send.
func (b *budget) sweep(now time.Time) {
	if b.keepsSlow || !b.sweeps.AllowN(now, 1) {
		return
	}
	for key := range b.accounts.Range {
		if a := key.(*account); a.stalled(now) {
			a.hangUp()
		}
	}
}
