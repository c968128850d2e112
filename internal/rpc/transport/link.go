package transport

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// Each node keeps a link open to each peer. The node with the lower id offers to share its link, and
// the other then sends its frames back on it. So all messages of a pair of nodes, and their replies,
// use one stream on one connection. The other node's link stays open and silent: it announces that
// node's address, and shows that its calls can reach the peer.
//
// A node of the first release neither makes nor takes the offer. With such a peer, each node sends on
// its own link.
//
// The first frame that a node sends on any stream has a heartbeat, which says from which run of the
// node the later frames come.

const (
	shareHeader    = "heatsink-share-link"
	redialInterval = 100 * time.Millisecond
)

var errReplaced = status.Error(codes.Unavailable, "the link was replaced")

// stream is this node's end of one link.
type stream struct {
	peer *peer
	ctx  context.Context
	end  context.CancelCauseFunc
	// wake is raised when there is something to send.
	wake syncx.Signal
	// shared is set once frames are known to travel both ways on the stream.
	shared     atomic.Bool
	forwarding forwarding

	// The goroutine that receives sets these. refused counts the operations that came before submit was set.
	submit  func([]*peerpb.Op)
	refused OpID
}

func (p *peer) newStream(ctx context.Context) *stream {
	s := &stream{peer: p, wake: syncx.NewSignal(), forwarding: forwarding{sent: map[OpID]forwarded{}}}
	s.ctx, s.end = context.WithCancelCause(ctx)
	return s
}

// transmit sends the peer's frames whenever this is the stream to send them on, until the stream ends.
func (s *stream) transmit(send func(*peerpb.Frame) error) {
	t := s.peer.transport
	for s.ctx.Err() == nil {
		frame := s.peer.nextFrame(s)
		if frame == nil {
			select {
			case <-s.wake:
				runtime.Gosched() // the goroutines that can run may have more for this frame
			case <-s.ctx.Done():
			}
			continue
		}
		if t.config.Inspector != nil {
			t.config.Inspector.Stamp(s.peer.node, frame)
		}
		if send(frame) != nil {
			return // the goroutine that receives learns why
		}
		t.frames.Add(1)
	}
}

// run keeps this node's link open until the peer is dropped.
func (p *peer) run() {
	defer func() { _ = p.conn.Close() }()
	var refusal string
	for {
		err := p.link()
		p.lost()
		if p.ctx.Err() != nil {
			return
		}
		p.transport.noteRefusal(err)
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

// link opens this node's link to the peer, and uses it until it breaks.
func (p *peer) link() error {
	s := p.newStream(p.ctx)
	defer s.end(nil)
	ctx := s.ctx
	if p.transport.config.Node < p.node {
		ctx = metadata.AppendToOutgoingContext(ctx, shareHeader, "1")
	}
	link, err := peerpb.NewLinksClient(p.conn).Link(ctx, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	p.use(&p.dialled, s)
	var sender sync.WaitGroup
	sender.Go(func() { s.transmit(link.Send) })
	for {
		frame, err := link.Recv()
		if err != nil {
			s.end(err)
			break
		}
		s.shared.Store(true)
		p.receive(s, frame)
	}
	sender.Wait()
	p.stopUsing(&p.dialled, s)
	if s.shared.Load() {
		p.heardAt.Store(0)
	}
	return context.Cause(s.ctx)
}

// Link implements peerpb.LinksServer: it takes a peer's link.
func (t *Transport) Link(link peerpb.Links_LinkServer) error {
	from, err := t.Caller(link.Context())
	if err != nil {
		return err
	}
	t.mu.Lock()
	if address := header(link.Context(), addressHeader); address != "" {
		t.replace(from, address)
	}
	p := t.peer(from)
	t.mu.Unlock()
	if p == nil {
		return status.Error(codes.Unavailable, "this node is stopping")
	}
	// The peer is evidently up, so this node's own link need not wait out its backoff. In any other
	// state, this call would race with gRPC's first dial.
	if p.conn.GetState() == connectivity.TransientFailure {
		p.conn.ResetConnectBackoff()
	}

	s := p.newStream(p.ctx)
	s.shared.Store(header(link.Context(), shareHeader) != "")
	p.use(&p.accepted, s)
	// Only the return of this function ends a Recv or a Send, so both have goroutines of their own.
	go func() { s.end(s.receiveAccepted(link)) }()
	if s.shared.Load() {
		go s.transmit(link.Send)
	}
	<-s.ctx.Done()
	if p.stopUsing(&p.accepted, s) && !p.sharesOwnLink() {
		p.heardAt.Store(0)
		p.lost()
	}
	if err := context.Cause(s.ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return errReplaced
}

// receiveAccepted takes the frames of the peer's link.
func (s *stream) receiveAccepted(link peerpb.Links_LinkServer) error {
	for skipping := false; ; {
		frame, err := link.Recv()
		if err != nil {
			return err
		}
		// What the peer sent before it took this node's offer is out of date. If the peer comes back to
		// its own link, it begins with a heartbeat.
		if skipping = s.peer.sharesOwnLink() || skipping && frame.Heartbeat == nil; !skipping {
			s.peer.receive(s, frame)
		}
	}
}
