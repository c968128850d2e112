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
)

// peer is one member: the links to and from it, what waits to be sent to it, and what it has said.
type peer struct {
	transport *Transport
	node      keyspace.NodeID
	address   string
	conn      *grpc.ClientConn
	ctx       context.Context
	cancel    context.CancelFunc

	// dialled is this node's link to the peer, and accepted is the peer's latest link to this node. Each
	// is nil while there is none, and is changed under mu.
	dialled, accepted atomic.Pointer[stream]

	// receiving is held while a frame is taken in, so that no frame of a stream that has ended can follow
	// a frame of its successor.
	receiving sync.Mutex
	// heardAt is this node's uptime when the peer's last frame arrived. It is 0 after the link broke.
	heardAt    atomic.Int64
	hearsUs    atomic.Bool
	roundTrips roundTrips
	// wasAlive is what LinkChanges last found.
	wasAlive atomic.Bool
	// echoOffset plus this node's uptime is the value to send as Heartbeat.Echo.
	echoOffset atomic.Int64
	diskFull   atomic.Bool
	refused    atomic.Pointer[refusal]
	// newest is the newest protocol of the build that the peer last called with, or 0.
	newest     atomic.Uint32
	quarantine atomic.Pointer[PeerQuarantine]

	mu        sync.Mutex
	queue     messageQueue
	heartbeat *peerpb.Heartbeat
	calls     map[callID]call
	// lastCall starts at random, so that a late reply to an earlier process or
	// connection matches no call of this one.
	lastCall callID
}

func (t *Transport) dial(node keyspace.NodeID, address string) (*peer, error) {
	options := slices.Concat(rpc.DialOptions(), t.config.DialOptions, []grpc.DialOption{grpc.WithPerRPCCredentials(identity{&t.config, node})})
	conn, err := grpc.NewClient(rpc.Target(address), options...)
	if err != nil {
		return nil, err
	}
	p := &peer{transport: t, node: node, address: address, conn: conn, calls: map[callID]call{}, lastCall: callID(rand.Uint64() >> 8)}
	p.ctx, p.cancel = context.WithCancel(t.ctx)
	return p, nil
}

func (p *peer) uptime() time.Duration { return p.transport.config.Clock.Uptime() }

func (p *peer) heard() bool {
	at := time.Duration(p.heardAt.Load())
	return at != 0 && p.uptime()-at < HeartbeatTimeout
}

func (p *peer) alive() bool { return p.dialled.Load() != nil && p.hearsUs.Load() && p.heard() }

// sharesOwnLink reports whether the peer sends its frames on this node's link.
func (p *peer) sharesOwnLink() bool {
	s := p.dialled.Load()
	return s != nil && s.shared.Load()
}

// sending returns the stream that frames go out on. It returns nil while this node's own link is down,
// so that the peer does not count on a node that cannot call it.
func (p *peer) sending() *stream {
	dialled := p.dialled.Load()
	if accepted := p.accepted.Load(); dialled != nil && accepted != nil && accepted.shared.Load() {
		return accepted
	}
	return dialled
}

// use makes a stream the dialled or the accepted link, and ends the one that was.
func (p *peer) use(role *atomic.Pointer[stream], s *stream) {
	p.mu.Lock()
	old := role.Swap(s)
	p.transport.linkChanges.Add(1)
	p.queueHeartbeat()
	p.mu.Unlock()
	if old != nil {
		old.end(errReplaced)
		p.failCalls() // their replies may have been on their way
	}
}

// stopUsing cleans up after a stream that has ended. It reports false if another had replaced it.
func (p *peer) stopUsing(role *atomic.Pointer[stream], s *stream) (wasInUse bool) {
	p.receiving.Lock() // its last frame may still be being taken in
	defer p.receiving.Unlock()
	p.mu.Lock()
	wasInUse = role.CompareAndSwap(s, nil)
	if p.dialled.Load() == nil {
		p.queue = messageQueue{}
	}
	if accepted := p.accepted.Load(); role == &p.dialled && accepted != nil && accepted.shared.Load() {
		accepted.end(errReplaced) // this node now sends nothing, and the peer should know at once
	}
	if s.shared.Load() { // frames may go out on the other link from now on
		p.queueHeartbeat()
	}
	p.mu.Unlock()
	s.failForwarded("the link broke")
	return wasInUse
}

// lost is called when a link that was in use has broken.
func (p *peer) lost() {
	p.transport.linkChanges.Add(1)
	p.failCalls()
	if h := p.transport.handler.Load(); h != nil {
		(*h).Lost(p.node)
	}
}

// enqueue reports whether the message was taken. The caller holds mu.
func (p *peer) enqueue(m *peerpb.Message) bool {
	s := p.sending()
	if s == nil || !p.queue.push(m) {
		return false
	}
	s.wake.Raise()
	return true
}

// sendHeartbeat has the next frame carry a heartbeat with these groups, in place of any that waits.
func (p *peer) sendHeartbeat(groups []*peerpb.GroupHeartbeat) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.heartbeat = &peerpb.Heartbeat{Groups: groups}
	p.queueHeartbeat()
}

// hurryHeartbeat sends a heartbeat now, unless one is waiting to be sent already.
func (p *peer) hurryHeartbeat() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queueHeartbeat()
}

// queueHeartbeat is hurryHeartbeat for a caller that holds mu.
func (p *peer) queueHeartbeat() {
	if p.heartbeat == nil {
		p.heartbeat = new(peerpb.Heartbeat)
	}
	if s := p.sending(); s != nil {
		s.wake.Raise()
	}
}

// nextFrame returns what a stream should send now, or nil.
func (p *peer) nextFrame(s *stream) *peerpb.Frame {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s != p.sending() || p.heartbeat == nil && p.queue.empty() && s.forwarding.empty() {
		return nil
	}
	frame := &peerpb.Frame{Heartbeat: p.heartbeat}
	if p.heartbeat != nil {
		p.complete(p.heartbeat)
		p.heartbeat = nil
	}
	// An append and a forwarded operation can each be 6 MiB, and both with a result would not fit a message.
	if p.queue.fill(frame) < largeFrameBytes {
		s.forwarding.fill(frame, &p.transport.config)
	}
	return frame
}

// complete adds to a heartbeat what must be current when it is sent.
func (p *peer) complete(h *peerpb.Heartbeat) {
	clock, now := p.transport.config.Clock, p.uptime()
	h.WallTime, h.Sent, h.DiskFull = clock.Wall().UnixNano(), int64(now), p.transport.diskFull.Load()
	reading := clock.Read()
	h.ClusterTime = &peerpb.ClusterTime{Time: reading.Time.UnixNano(), Epoch: uint32(reading.Epoch), Settled: reading.Settled}
	if p.heard() {
		h.Echo = max(1, p.echoOffset.Load()+int64(now))
	}
}
