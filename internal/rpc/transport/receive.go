package transport

import (
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// receive takes in a frame, unless its stream has ended.
func (p *peer) receive(s *stream, frame *peerpb.Frame) {
	p.receiving.Lock()
	defer p.receiving.Unlock()
	if s.ctx.Err() != nil {
		return
	}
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
		p.roundTrips.observe(now, time.Duration(heartbeat.Echo))
	}
	p.heardAt.Store(int64(now))
	if !known {
		p.hurryHeartbeat() // so that the peer learns at once that this node hears it
	}

	if handler := p.transport.handler.Load(); handler != nil {
		p.handleMessages(*handler, frame)
	}
	if len(frame.Results) > 0 {
		s.receiveResults(frame.ResultIds, frame.Results)
	}
	if len(frame.Ops) > 0 {
		s.receiveOps(frame.Ops)
	}
}

func (p *peer) handleMessages(handler Handler, frame *peerpb.Frame) {
	if groups := frame.GetHeartbeat().GetGroups(); len(groups) > 0 {
		handler.HandleHeartbeats(p.node, groups)
	}
	for _, m := range frame.Messages {
		if m.Reply {
			p.answered(m)
		} else {
			handler.Handle(p.node, m)
		}
	}
}

// latencyWindow is how long a quick round trip is remembered, at least.
const latencyWindow = 30 * time.Second

// roundTrips sums up the round trips that a peer's heartbeats show. The peer's receiving lock is held
// to call observe.
type roundTrips struct {
	// average includes the time for which either node was too busy to answer. shortest leaves that out:
	// it is the quickest round trip of this window and the last. Both are time.Durations.
	average, shortest atomic.Int64

	windowEnd        time.Duration
	shortestInWindow time.Duration
}

func (r *roundTrips) observe(now, echo time.Duration) {
	if echo <= 1 || echo > now {
		return
	}
	// The cap keeps one long pause from dominating the average.
	sample, average := min(now-echo, HeartbeatTimeout), time.Duration(r.average.Load())
	r.average.Store(int64(average + (sample-average)/4))
	shortest := time.Duration(r.shortest.Load())
	switch {
	case r.windowEnd == 0:
		shortest, r.shortestInWindow, r.windowEnd = sample, sample, now+latencyWindow
	case now > r.windowEnd:
		shortest, r.shortestInWindow, r.windowEnd = r.shortestInWindow, sample, now+latencyWindow
	}
	r.shortestInWindow = min(r.shortestInWindow, sample)
	r.shortest.Store(int64(min(shortest, sample)))
}
