package resp

import (
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/view"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const (
	maxQueuedBytes = 16 << 20
	// watchedKeyBytes is what a watched key takes beyond its length.
	watchedKeyBytes = 128
)

var queuedReply = wire.Status("QUEUED")

// multi is a connection's transaction, and the keys that it watches.
type multi struct {
	// doomed means that a command could not be queued.
	open, doomed bool
	queued       []request
	queuedBytes  int

	watched map[string]*peerpb.WatchedKey
	// watchedIn is the tenant of the watched keys. watchFailed means that some could not be read.
	watchedIn    keyspace.Tenant
	watchFailed  bool
	watchedBytes int
}

type request struct {
	*handler
	args command.Args
}

func (c *conn) begin(command.Args) wire.Reply {
	if c.multi.open {
		return wire.Error("ERR MULTI calls can not be nested")
	}
	c.multi.open = true
	return wire.OK
}

func (c *conn) queue(h *handler, args command.Args) {
	m := &c.multi
	if m.queuedBytes+c.requestBytes > maxQueuedBytes {
		c.refuse(wire.Error("ERR a transaction's commands may take at most 16 MiB"))
		return
	}
	if !m.doomed && !c.fit(0) {
		c.refuse(errNoRoom)
		return
	}
	if !m.doomed {
		m.queued, m.queuedBytes = append(m.queued, request{h, args}), m.queuedBytes+c.requestBytes
	}
	c.reply(queuedReply)
}

func (c *conn) discard(command.Args) wire.Reply {
	if !c.multi.open {
		return wire.Error("ERR DISCARD without MULTI")
	}
	c.multi = multi{}
	return wire.OK
}

// watch notes the keys' versions and expiries, which EXEC then requires.
func (c *conn) watch(args command.Args) wire.Reply {
	m := &c.multi
	if m.open {
		return wire.Error("ERR WATCH inside MULTI is not allowed")
	}
	refusal := c.addWatches(slices.DeleteFunc(args[1:], func(key []byte) bool { return m.watched[string(key)] != nil && m.watchedIn == c.tenant }))
	m.watchFailed = m.watchFailed || refusal.Failed() // a client that has not waited for the reply must not go on unguarded
	return refusal
}

func (c *conn) addWatches(keys [][]byte) (refusal wire.Reply) {
	m := &c.multi
	switch refusal = command.CheckKeys(keys); {
	case refusal.Failed(), len(keys) == 0:
		return refusal
	case len(m.watched) > 0 && m.watchedIn != c.tenant:
		return errWatchedElsewhere
	case len(m.watched)+len(keys) > view.MaxKeys:
		return readError(view.ErrTooManyKeys)
	case !c.fit(len(keys) * watchedKeyBytes):
		return errNoRoom
	}
	records, err := c.store(c.tenant).Read(keys)
	if err != nil {
		return readError(err)
	}
	if m.watched == nil {
		m.watched, m.watchedIn = map[string]*peerpb.WatchedKey{}, c.tenant
	}
	for i, key := range keys {
		m.watched[string(key)] = &peerpb.WatchedKey{Key: key, Version: records[i].Version, ExpireTime: records[i].ExpireTime}
		m.watchedBytes += watchedKeyBytes + 2*len(key)
	}
	return wire.OK
}

var errWatchedElsewhere = wire.Error("ERR the watched keys are in another database, and a transaction can use only one")

func (c *conn) unwatch(command.Args) wire.Reply {
	m := &c.multi
	m.watched, m.watchFailed, m.watchedBytes = nil, false, 0
	return wire.OK
}

func (c *conn) exec(command.Args) wire.Reply {
	m := c.multi
	if !m.open {
		return wire.Error("ERR EXEC without MULTI")
	}
	defer func() { c.multi = multi{} }()
	switch {
	case m.doomed:
		return wire.Error("EXECABORT Transaction discarded because of previous errors.")
	case m.watchFailed:
		return wire.Error("EXECABORT Transaction discarded because WATCH failed.")
	case len(m.watched) > 0 && m.watchedIn != c.tenant:
		return errWatchedElsewhere
	}
	steps, replies := c.stepsOf(m.queued)
	outcome := new(peerpb.JobOutcome)
	if len(steps)+len(m.watched) > 0 {
		outcome = c.runJob((*work.Runner).Run, steps, slices.Collect(maps.Values(m.watched)))
	}
	switch {
	case outcome.Refusal != nil:
		return c.writeError(outcome.Refusal)
	case outcome.WatchedKeyChanged:
		return wire.NullArray
	}
	c.relay(wire.AppendHeader(nil, wire.KindArray, int64(len(replies))))
	for _, reply := range replies {
		if reply == nil {
			c.relay(outcome.Replies[0])
			outcome.Replies = outcome.Replies[1:]
		} else {
			c.reply(reply())
		}
	}
	return answered
}

// stepsOf returns the steps of a transaction, and for each of its commands how to reply, or nil if it is a step.
// Commands that concern only the connection are carried out once the transaction has been.
func (c *conn) stepsOf(queued []request) (steps []work.Step, replies []func() wire.Reply) {
	replies = make([]func() wire.Reply, len(queued))
	for i, r := range queued {
		var reply wire.Reply
		switch {
		case r.onKeys != nil:
			steps = append(steps, work.Step{Command: r.onKeys, Args: r.args})
			continue
		case r.standalone:
			replies[i] = func() wire.Reply { return r.local(c, r.args) }
			continue
		case r.local != nil: // a later step may need the script that it loads
			reply = r.local(c, r.args)
		default:
			var step work.Step
			if step, reply = c.scriptStep(r.handler, r.args); !reply.Failed() {
				steps = append(steps, step)
				continue
			}
		}
		replies[i] = func() wire.Reply { return reply }
	}
	return steps, replies
}
