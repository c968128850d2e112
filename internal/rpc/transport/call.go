package transport

import (
	"context"
	"errors"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// callTimeout ends a call whose reply was lost although the peer stayed alive.
const callTimeout = 4 * time.Second

var errNoReply = errors.New("no reply from the peer")

// callID pairs a reply with its request. A message that wants no reply has 0.
type callID uint64

type call struct {
	sentAt time.Duration
	done   func(*peerpb.Message)
}

// Send queues a message that wants no reply.
func (t *Transport) Send(to keyspace.NodeID, m *peerpb.Message) {
	if p := t.peer(to); p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.enqueue(m)
	}
}

// Reply answers a request.
func (t *Transport) Reply(to keyspace.NodeID, request *peerpb.Message, term keyspace.Term, answer *peerpb.Answer) {
	if request.Call != 0 {
		t.Send(to, &peerpb.Message{Call: request.Call, Reply: true, Urgent: request.Urgent, Term: uint64(term), Body: &peerpb.Message_Answer{Answer: answer}})
	}
}

// Ask sends a request, which the caller must not use again. It calls done exactly once: with the
// reply, or with nil if none will come. done must not block, and may be called
// before Ask returns.
func (t *Transport) Ask(to keyspace.NodeID, m *peerpb.Message, done func(*peerpb.Message)) {
	if p := t.peer(to); p == nil || !p.ask(m, done) {
		done(nil)
	}
}

// Call sends a request and waits for its reply. After an error, the request may or may not have arrived.
func (t *Transport) Call(ctx context.Context, to keyspace.NodeID, m *peerpb.Message) (*peerpb.Message, error) {
	replies := make(chan *peerpb.Message, 1)
	t.Ask(to, m, func(reply *peerpb.Message) { replies <- reply })
	select {
	case reply := <-replies:
		if reply == nil {
			return nil, errNoReply
		}
		return reply, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *peer) ask(m *peerpb.Message, done func(*peerpb.Message)) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastCall++
	m.Call = uint64(p.lastCall)
	if !p.heard() || !p.enqueue(m) {
		return false
	}
	p.calls[p.lastCall] = call{sentAt: p.uptime(), done: done}
	return true
}

func (p *peer) answered(reply *peerpb.Message) {
	p.mu.Lock()
	c, ok := p.calls[callID(reply.Call)]
	delete(p.calls, callID(reply.Call))
	p.mu.Unlock()
	if ok {
		c.done(reply)
	}
}

// failCalls ends all calls that wait for a reply.
func (p *peer) failCalls() {
	p.mu.Lock()
	calls := p.calls
	p.calls = map[callID]call{}
	p.mu.Unlock()
	for _, c := range calls {
		c.done(nil)
	}
}

// expireCalls ends the calls whose replies are overdue. If the peer is not alive, it also ends the
// operations that were forwarded to it.
func (p *peer) expireCalls() {
	timeout := callTimeout
	if !p.alive() {
		timeout = HeartbeatInterval
		if s := p.sending(); s != nil && s.shared.Load() {
			s.failForwarded("it stopped answering")
		}
	}
	var expired []call
	p.mu.Lock()
	for id, c := range p.calls {
		if p.uptime()-c.sentAt > timeout {
			expired = append(expired, c)
			delete(p.calls, id)
		}
	}
	p.mu.Unlock()
	for _, c := range expired {
		c.done(nil)
	}
}
