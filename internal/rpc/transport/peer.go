package transport

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	// A frame takes messages until it has this many bytes.
	frameBytes = 1 << 20
	// Once this much is queued for a peer, further messages are dropped as if the link had lost them.
	maxQueuedBytes = 32 << 20
	redialInterval = 100 * time.Millisecond
)

// peer is the link to one member, and what has been heard from it.
type peer struct {
	transport *Transport
	node      keyspace.NodeID
	address   string
	conn      *grpc.ClientConn
	ctx       context.Context
	cancel    context.CancelFunc
	wake      syncx.Signal

	// heardAt is this node's uptime when the peer's last frame arrived. It is 0 after the link broke.
	heardAt   atomic.Int64
	hearsUs   atomic.Bool
	up        atomic.Bool  // this node's link to the peer is open
	roundTrip atomic.Int64 // a time.Duration
	// echoOffset plus this node's uptime is the value to send as Heartbeat.Echo.
	echoOffset atomic.Int64
	// inbound counts the links that the peer has opened to this node. When an older one ends, the peer
	// is not taken to be gone.
	inbound    atomic.Uint64
	diskFull   atomic.Bool
	refused    atomic.Pointer[refusal]
	quarantine atomic.Pointer[PeerQuarantine]

	mu          sync.Mutex
	queue       []queued
	queuedBytes int
	heartbeat   *peerpb.Heartbeat
	calls       map[callID]call
	// lastCall starts at random, so that a late reply to an earlier process or
	// connection matches no call of this one.
	lastCall callID
}

type queued struct {
	message *peerpb.Message
	bytes   int
}

func (t *Transport) dial(node keyspace.NodeID, address string) (*peer, error) {
	options := slices.Concat(rpc.DialOptions(), t.config.DialOptions, []grpc.DialOption{grpc.WithPerRPCCredentials(identity{&t.config, node})})
	conn, err := grpc.NewClient(rpc.Target(address), options...)
	if err != nil {
		return nil, err
	}
	p := &peer{
		transport: t, node: node, address: address, conn: conn,
		wake: syncx.NewSignal(), calls: map[callID]call{}, lastCall: callID(rand.Uint64() >> 8),
	}
	p.ctx, p.cancel = context.WithCancel(t.ctx)
	return p, nil
}

func (p *peer) uptime() time.Duration { return p.transport.config.Clock.Uptime() }

func (p *peer) heard() bool {
	at := time.Duration(p.heardAt.Load())
	return at != 0 && p.uptime()-at < HeartbeatTimeout
}

func (p *peer) alive() bool { return p.up.Load() && p.hearsUs.Load() && p.heard() }

// enqueue reports whether the message was taken. The caller holds mu.
func (p *peer) enqueue(m *peerpb.Message) bool {
	if !p.up.Load() || p.queuedBytes > maxQueuedBytes {
		return false
	}
	bytes := m.SizeVT()
	p.queue = append(p.queue, queued{m, bytes})
	p.queuedBytes += bytes
	p.wake.Raise()
	return true
}

func (p *peer) sendHeartbeat(groups []*peerpb.GroupHeartbeat) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heartbeat = &peerpb.Heartbeat{Groups: groups}
	p.wake.Raise()
}

// hurryHeartbeat sends a heartbeat now, unless one is waiting to be sent already.
func (p *peer) hurryHeartbeat() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.heartbeat == nil {
		p.heartbeat = new(peerpb.Heartbeat)
		p.wake.Raise()
	}
}

// run keeps the link open until the peer is dropped.
func (p *peer) run() {
	defer func() { _ = p.conn.Close() }()
	var refusal string
	for {
		err := p.link()
		p.up.Store(false)
		p.reset()
		if p.ctx.Err() != nil {
			return
		}
		// A repeated error is logged only once, or a peer that stays away would fill the log.
		if err.Error() != refusal {
			refusal = err.Error()
			p.transport.config.Logger.Info("the link to a peer broke", "peer", p.node, "address", p.address, "error", refusal)
		}
		if !syncx.Sleep(p.ctx, redialInterval) {
			return
		}
	}
}

func (p *peer) link() error {
	ctx, cancel := context.WithCancelCause(p.ctx)
	defer cancel(nil)
	stream, err := peerpb.NewLinksClient(p.conn).Link(ctx, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		cancel(stream.RecvMsg(new(peerpb.LinkResponse)))
	}()
	p.sendHeartbeat(nil)
	p.up.Store(true)
	for ctx.Err() == nil {
		frame := p.nextFrame()
		if frame == nil {
			select {
			case <-p.wake:
			case <-ctx.Done():
			}
			continue
		}
		if inspector := p.transport.config.Inspector; inspector != nil {
			inspector.Stamp(p.node, frame)
		}
		if stream.Send(frame) != nil {
			break // the reason comes from RecvMsg
		}
	}
	<-ended
	return context.Cause(ctx)
}

func (p *peer) nextFrame() *peerpb.Frame {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.heartbeat == nil && len(p.queue) == 0 {
		return nil
	}
	frame := &peerpb.Frame{Heartbeat: p.heartbeat}
	if p.heartbeat != nil {
		now := p.uptime()
		p.heartbeat.WallTime, p.heartbeat.Sent = p.transport.config.Clock.Wall().UnixNano(), int64(now)
		reading := p.transport.config.Clock.Read()
		p.heartbeat.ClusterTime = &peerpb.ClusterTime{Time: reading.Time.UnixNano(), Epoch: uint32(reading.Epoch), Settled: reading.Settled}
		p.heartbeat.DiskFull = p.transport.diskFull.Load()
		if p.heard() {
			p.heartbeat.Echo = max(1, p.echoOffset.Load()+int64(now))
		}
		p.heartbeat = nil
	}
	bytes := 0
	for _, q := range p.queue {
		if bytes >= frameBytes {
			break
		}
		frame.Messages = append(frame.Messages, q.message)
		bytes += q.bytes
	}
	p.queue = slices.Delete(p.queue, 0, len(frame.Messages))
	p.queuedBytes -= bytes
	return frame
}

// reset drops what was queued and fails the open calls, after either link broke.
func (p *peer) reset() {
	p.mu.Lock()
	calls := p.calls
	p.calls = map[callID]call{}
	if !p.up.Load() {
		p.queue, p.queuedBytes = nil, 0
	}
	p.mu.Unlock()
	for _, c := range calls {
		c.done(nil)
	}
	if h := p.transport.handler.Load(); h != nil {
		(*h).Lost(p.node)
	}
}
