package resp

import (
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const maxQueuedBytes = 16 << 20

var queuedReply = wire.Status("QUEUED")

// multi is a connection's transaction: the commands between MULTI and EXEC, and the keys that it watches.
type multi struct {
	cluster *admitted
	out     *replyWriter
	memory  *holdings
	watches *watches
	// runLocal carries out a command that concerns the connection or the server.
	runLocal func(request) wire.Reply

	// doomed means that a command could not be queued.
	open, doomed bool
	queued       []request
}

func (m *multi) reset() {
	m.open, m.doomed, m.queued, m.memory.queuedBytes = false, false, nil, 0
	m.watches.reset()
}

// doom makes EXEC fail, if a transaction is open.
func (m *multi) doom() { m.doomed = m.open }

// passOver notes a command that is refused before it runs. A WATCH then fails the next EXEC.
func (m *multi) passOver(h *handler) {
	if h.Name == "watch" && !m.open {
		m.watches.failed = true
	}
}

func (m *multi) begin(command.Args) wire.Reply {
	if m.open {
		return wire.Error("ERR MULTI calls can not be nested")
	}
	m.open = true
	return wire.OK
}

// queue takes the request that is being dispatched.
func (m *multi) queue(r request) wire.Reply {
	switch {
	case m.memory.queuedBytes+m.memory.requestBytes > maxQueuedBytes:
		return wire.Error("ERR a transaction's commands may take at most 16 MiB")
	case m.doomed: // it will never run, so it need not be kept
		return queuedReply
	case !m.memory.fit(0):
		return errNoRoom
	}
	m.queued = append(m.queued, r)
	m.memory.queuedBytes += m.memory.requestBytes
	return queuedReply
}

func (m *multi) discard(command.Args) wire.Reply {
	if !m.open {
		return wire.Error("ERR DISCARD without MULTI")
	}
	m.reset()
	return wire.OK
}

func (m *multi) watch(args command.Args) wire.Reply {
	if m.open {
		return wire.Error("ERR WATCH inside MULTI is not allowed")
	}
	return m.watches.add(args[1:])
}

func (m *multi) unwatch(command.Args) wire.Reply {
	m.watches.reset()
	return wire.OK
}

func (m *multi) exec(command.Args) wire.Reply {
	if !m.open {
		return wire.Error("ERR EXEC without MULTI")
	}
	defer m.reset()
	switch {
	case m.doomed:
		return wire.Error("EXECABORT Transaction discarded because of previous errors.")
	case m.watches.failed:
		return wire.Error("EXECABORT Transaction discarded because WATCH failed.")
	case m.watches.elsewhere():
		return errWatchedElsewhere
	}
	steps, replies := m.steps()
	outcome := new(peerpb.JobOutcome)
	if watched := m.watches.all(); len(steps)+len(watched) > 0 {
		outcome = m.cluster.runJob((*work.Runner).Run, steps, watched)
	}
	switch {
	case outcome.Refusal != nil:
		return m.out.writeError(outcome.Refusal)
	case outcome.WatchedKeyChanged:
		return wire.NullArray
	}
	m.out.relay(wire.AppendHeader(nil, wire.KindArray, int64(len(replies))))
	for _, reply := range replies {
		if reply == nil {
			m.out.relay(outcome.Replies[0])
			outcome.Replies = outcome.Replies[1:]
		} else {
			m.out.reply(reply())
		}
	}
	return answered
}

// steps returns the steps of the transaction, and for each of its commands how to reply, or nil if it is a step.
// Commands that concern only the connection are carried out once the transaction has been.
func (m *multi) steps() (steps []work.Step, replies []func() wire.Reply) {
	replies = make([]func() wire.Reply, len(m.queued))
	for i, r := range m.queued {
		var reply wire.Reply
		switch {
		case r.onKeys != nil:
			steps = append(steps, work.Step{Command: r.onKeys, Args: r.args})
			continue
		case r.standalone:
			replies[i] = func() wire.Reply { return m.runLocal(r) }
			continue
		case r.local != nil: // a later step may need the script that it loads
			reply = m.runLocal(r)
		default:
			var step work.Step
			if step, reply = m.cluster.scripts().step(r.handler, r.args); !reply.Failed() {
				steps = append(steps, step)
				continue
			}
		}
		replies[i] = func() wire.Reply { return reply }
	}
	return steps, replies
}
