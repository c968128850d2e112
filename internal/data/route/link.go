package route

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A request takes operations until it weighs this much.
	requestBytes = 1 << 20
	// Once the unanswered operations to one node weigh this much, further ones are refused as busy.
	maxLinkBytes = 32 << 20
	// A node that owes replies is pinged after pingTicks of silence, and its stream is ended after
	// giveUpTicks. Counting ticks instead of time means that a pause of this process blames no node.
	pingTicks   = 2
	giveUpTicks = 8
	redialPause = 50 * time.Millisecond
)

var (
	closed    = operation.Refusal(pb.Code_CODE_UNREACHABLE, "the client is closed")
	linkFull  = operation.Refusal(pb.Code_CODE_BUSY, "too many operations are waiting for one node")
	errSilent = errors.New("it stopped answering")
)

// call is one attempt on a link.
type call struct {
	op   *peerpb.Op
	done func(*pb.Result)
	// mayJoin allows a get to be combined with others of its key. joined then has their done functions.
	mayJoin bool
	joined  []func(*pb.Result)
	isFetch bool
	weight  int
	sentAt  time.Duration
}

func (c *call) answer(result *pb.Result) {
	c.done(result)
	for _, done := range c.joined {
		done(result)
	}
}

// link is the batched stream to one node. It sets no timer: whatever queued while the
// last request was sent makes up the next.
type link struct {
	life          *lifetime
	network       network
	locator       *Locator
	takesCombined *atomic.Bool
	token         *rpc.TokenSource // nil unless the token may change
	node          keyspace.NodeID
	wake          syncx.Signal
	stop          context.CancelFunc // ends the link for good

	// down is why the stream last failed, until a new one has answered a ping. Nothing
	// is queued meanwhile, so that a node in trouble makes no more outcomes unknown.
	down    atomic.Pointer[pb.Result]
	latency atomic.Int64 // a moving average, in nanoseconds
	// taken is the token's secret while a stream is open with it, and refused is the one that made the
	// last stream fail. Each is otherwise nil.
	taken, refused atomic.Pointer[string]

	mu          sync.Mutex
	queue       []call
	sent        map[uint64]call
	bytes       int
	waited      waited
	pinging     bool
	expecting   bool // a ping has not been answered yet
	silentTicks int
	abort       context.CancelCauseFunc // ends the present stream
}

// usable reports whether the link is up. If not, it asks for a reconnect, since someone wants the link.
func (l *link) usable() bool {
	if l.down.Load() != nil {
		l.wake.Raise()
		return false
	}
	return true
}

func (l *link) send(c call) {
	c.weight = operation.Weight(c.op)
	l.mu.Lock()
	refusal := l.down.Load()
	if refusal == nil && l.bytes > maxLinkBytes {
		refusal = linkFull
	}
	if refusal == nil {
		l.queue = append(l.queue, c)
		l.bytes += c.weight
	}
	first := len(l.queue) <= 1
	l.mu.Unlock()
	if first {
		l.wake.Raise()
	}
	if refusal != nil {
		c.done(refusal)
	}
}

func (l *link) run(ctx context.Context) {
	defer l.fail(errors.New(closed.Message))
	for {
		select {
		case <-l.wake:
		case <-ctx.Done():
			return
		}
		secret := l.token.Secret()
		err := l.stream(ctx, secret)
		if ctx.Err() != nil {
			return
		}
		l.noteRefusal(ctx, secret, err)
		l.fail(err)
		l.locator.Refresh()
		syncx.Sleep(ctx, redialPause)
	}
}

// stream runs one stream until it breaks. It is opened with the given secret, or a later one.
func (l *link) stream(parent context.Context, secret string) error {
	ctx, abort := context.WithCancelCause(parent)
	defer abort(nil)
	l.mu.Lock()
	l.abort, l.expecting, l.silentTicks = abort, true, 0
	l.mu.Unlock()

	stream, err := l.network.open(ctx, l.node)
	if err == nil {
		_ = stream.Send(new(peerpb.OpBatch)) // if it fails, Recv says why
		err = l.receive(stream)
	}
	if err != nil {
		abort(err)
		return context.Cause(ctx)
	}
	l.down.Store(nil)
	l.taken.Store(&secret)

	var receiver sync.WaitGroup
	defer receiver.Wait()
	receiver.Go(func() {
		for {
			if err := l.receive(stream); err != nil {
				abort(err)
				return
			}
		}
	})
	l.transmit(ctx, stream)
	<-ctx.Done()
	return context.Cause(ctx)
}

func (l *link) transmit(ctx context.Context, stream opStream) {
	var nextID uint64
	for {
		if request := l.nextRequest(&nextID); request != nil {
			if stream.Send(request) != nil {
				return
			}
			continue
		}
		select {
		case <-l.wake:
			// One reply wakes many callers. Let those that can run queue up first.
			runtime.Gosched()
		case <-ctx.Done():
			return
		}
	}
}

func (l *link) nextRequest(nextID *uint64) *peerpb.OpBatch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pinging {
		l.pinging = false
		return new(peerpb.OpBatch)
	}
	if len(l.queue) == 0 {
		return nil
	}
	taken := 0
	for bytes := 0; taken < len(l.queue) && bytes < requestBytes; taken++ {
		if bytes += l.queue[taken].weight; taken > 0 && bytes > operation.MaxMessageBytes { // a large transaction goes alone
			break
		}
	}
	calls := l.queue[:taken]
	if taken > 1 && l.takesCombined.Load() {
		calls = combineGets(calls)
	}
	request, now := &peerpb.OpBatch{Ops: make([]*peerpb.Op, len(calls))}, l.life.uptime()
	for i, c := range calls {
		c.sentAt = now
		request.Ops[i], l.sent[*nextID] = c.op, c
		*nextID++
	}
	l.queue = slices.Delete(l.queue, 0, taken)
	return request
}

func (l *link) receive(stream opStream) error {
	response, err := stream.Recv()
	if err != nil {
		return err
	}
	if len(response.Ids) != len(response.Results) {
		return errors.New("it sent a malformed reply")
	}
	l.network.heard(time.Unix(0, response.Time))
	if response.TakesCombined && !l.takesCombined.Load() {
		l.takesCombined.Store(true)
	}

	var buffer [16]call
	answered, now := buffer[:0], l.life.uptime()
	l.mu.Lock()
	l.expecting, l.silentTicks = false, 0
	for _, id := range response.Ids {
		c, known := l.sent[id]
		if known {
			l.waited.add(&c, now)
		}
		delete(l.sent, id)
		l.bytes -= c.weight
		answered = append(answered, c)
	}
	l.mu.Unlock()

	for i, c := range answered {
		result := response.Results[i]
		l.locator.learnHint(result.Hint)
		if result.Code == pb.Code_CODE_INVALID && !response.TakesCombined && len(c.op.GetCalls()) > 0 { // the first release knows no such kind
			result = operation.Refusal(pb.Code_CODE_UPGRADE_PENDING, fmt.Sprintf("transactions need active version 2: upgrade node %d, and any other that kvctl status names", l.node))
		}
		if c.done != nil {
			c.answer(result)
		}
	}
	if len(answered) > 0 {
		average := l.latency.Load()
		l.latency.Store(average + (int64(now-answered[0].sentAt)-average)/8)
	}
	return nil
}

// fail answers all waiting operations. Those that were sent may have been applied.
func (l *link) fail(err error) {
	why := fmt.Sprintf("node %d: %s", l.node, status.Convert(err).Message())
	unsent, unknown := operation.Refusal(pb.Code_CODE_UNREACHABLE, why), operation.Refusal(pb.Code_CODE_UNKNOWN, why)
	l.mu.Lock()
	l.down.Store(unsent)
	queue, sent := l.queue, l.sent
	l.queue, l.sent, l.bytes, l.abort = nil, map[uint64]call{}, 0, nil
	l.mu.Unlock()
	for _, c := range queue {
		c.done(unsent)
	}
	for _, c := range sent {
		c.answer(unknown)
	}
}

// takeWaited returns how long callers have lately waited for the node. It is called once a tick.
func (l *link) takeWaited() waited {
	l.mu.Lock()
	defer l.mu.Unlock()
	lately := l.waited
	l.waited.fade()
	return lately
}

// watch gives up on a node that owes replies and says nothing, as a paused one does.
func (l *link) watch() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.abort == nil || len(l.sent) == 0 && !l.expecting {
		// The latency of an idle link decays, or a node that was slow once would never be tried again.
		l.latency.Store(l.latency.Load() * 7 / 8)
		return
	}
	switch l.silentTicks++; {
	case l.silentTicks >= giveUpTicks || l.silentTicks >= pingTicks && !l.network.alive(l.node):
		l.abort(errSilent)
	case l.silentTicks == pingTicks && !l.expecting:
		l.pinging, l.expecting = true, true
		l.wake.Raise()
	}
}
