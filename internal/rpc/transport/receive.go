package transport

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Link implements peerpb.LinksServer: it receives one peer's frames.
func (t *Transport) Link(stream peerpb.Links_LinkServer) error {
	from, err := t.Caller(stream.Context())
	if err != nil {
		return err
	}
	t.mu.Lock()
	if address := header(stream.Context(), addressHeader); address != "" {
		t.replace(from, address)
	}
	p := t.peer(from)
	t.mu.Unlock()
	if p == nil {
		return status.Error(codes.Unavailable, "this node is stopping")
	}
	// The peer is evidently up, so our own link need not wait out its back-off. In any
	// other state, this call would race with gRPC's first dial.
	if p.conn.GetState() == connectivity.TransientFailure {
		p.conn.ResetConnectBackoff()
	}

	number := p.inbound.Add(1)
	defer func() {
		if p.inbound.Load() == number {
			p.heardAt.Store(0)
			p.reset()
		}
	}()
	for {
		frame, err := stream.Recv()
		if err != nil {
			return err
		}
		if p.ctx.Err() != nil || p.inbound.Load() != number {
			return status.Error(codes.Unavailable, "the link was replaced")
		}
		p.receive(frame)
	}
}

func (p *peer) receive(frame *peerpb.Frame) {
	if inspector := p.transport.config.Inspector; inspector != nil {
		inspector.Inspect(p.node, frame)
	}
	now, known := p.uptime(), p.heard()
	if heartbeat := frame.Heartbeat; heartbeat != nil {
		theirs := heartbeat.ClusterTime
		p.transport.config.Clock.Observe(p.node, time.Unix(0, heartbeat.WallTime),
			clock.Reading{Time: time.Unix(0, theirs.GetTime()), Epoch: clock.Epoch(theirs.GetEpoch()), Settled: theirs.GetSettled()})
		p.echoOffset.Store(heartbeat.Sent - int64(now))
		p.diskFull.Store(heartbeat.DiskFull)
		p.noteQuarantine(heartbeat)
		p.hearsUs.Store(heartbeat.Echo != 0)
		p.timeRoundTrip(now, time.Duration(heartbeat.Echo))
	}
	p.heardAt.Store(int64(now))
	if !known {
		p.sendHeartbeat(nil) // so that the peer learns at once that this node hears it
	}

	handler := p.transport.handler.Load()
	if handler == nil {
		return
	}
	if groups := frame.GetHeartbeat().GetGroups(); len(groups) > 0 {
		(*handler).HandleHeartbeats(p.node, groups)
	}
	for _, m := range frame.Messages {
		if m.Reply {
			p.answered(m)
		} else {
			(*handler).Handle(p.node, m)
		}
	}
}

// timeRoundTrip updates the moving average of the round trip. It caps each sample, so that one long
// pause does not dominate the average.
func (p *peer) timeRoundTrip(now, echo time.Duration) {
	if echo <= 1 || echo > now {
		return
	}
	sample, average := min(now-echo, HeartbeatTimeout), time.Duration(p.roundTrip.Load())
	p.roundTrip.Store(int64(average + (sample-average)/4))
}
