package resp

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
)

// authTimeout is how long a client has for its handshake and its AUTH.
const authTimeout = 10 * time.Second

// conn is one client's connection. It reads requests, and hands each to the part that it concerns. The
// connection and all its parts belong to one goroutine.
type conn struct {
	server *Server
	socket *socket
	reader *wire.Reader

	memory    *holdings
	session   *session
	out       *replyWriter
	cluster   *admitted
	pipeline  *pipeline
	multi     *multi
	databases *databases
}

// newConn makes the parts in an order in which each needs only those before it.
func newConn(s *Server, secured net.Conn, credentials *auth.Session, hangUp func()) *conn {
	c := &conn{server: s, socket: newSocket(secured, &s.budget), memory: &holdings{share: share{budget: &s.budget}}}
	c.reader = wire.NewReader(c)
	c.reader.Reserve = c.memory.reserve
	c.session = &session{id: s.lastID.Add(1), opened: time.Now(), socket: c.socket, reader: c.reader, credentials: credentials, hangUp: hangUp}
	c.session.reset()
	c.out = &replyWriter{socket: c.socket, session: c.session, memory: c.memory, counts: s.config.Counts}
	c.cluster = &admitted{server: s, session: c.session}
	c.pipeline = &pipeline{cluster: c.cluster, out: c.out, memory: c.memory}
	watched := &watches{cluster: c.cluster, session: c.session, memory: c.memory}
	c.multi = &multi{cluster: c.cluster, out: c.out, memory: c.memory, watches: watched, runLocal: c.runLocal}
	c.databases = &databases{cluster: c.cluster, session: c.session, out: c.out}
	return c
}

func (c *conn) close() {
	c.session.unwatchGrant()
	c.memory.share.fit(0)
	c.socket.close()
}

func (s *Server) serve(raw net.Conn) {
	defer raw.Close()
	hangUp := func() { _ = raw.Close() }
	defer context.AfterFunc(s.ctx, hangUp)()
	secured, credentials, err := s.config.Guard.Begin(s.draining, raw, authTimeout)
	if err != nil {
		s.config.Counts.Drops[metrics.DropUnauthenticated].Add(1)
		return
	}
	defer credentials.End()
	c := newConn(s, secured, credentials, hangUp)
	defer c.close()
	defer context.AfterFunc(s.draining, func() { _ = raw.SetReadDeadline(time.Now()) })()
	c.readAll()
}

func (c *conn) readAll() {
	for !c.out.closing {
		c.memory.requestBytes = 0
		switch args, err := c.reader.Request(); {
		case err != nil:
			c.unreadable(err)
		case len(args) > 0 && !c.out.closing:
			c.server.config.Counts.Commands.Add(1)
			c.dispatch(args)
		}
	}
	c.out.flush()
	c.socket.linger()
}

func (c *conn) unreadable(err error) {
	switch {
	case errors.Is(err, wire.ErrTooLarge):
		c.skipped(wire.Error("ERR " + err.Error()))
	case errors.Is(err, wire.ErrNoRoom):
		c.skipped(errNoRoom)
	case errors.Is(err, wire.ErrHTTP): // a web page can make a browser send one, with commands in its body
		c.out.drop(metrics.DropHTTP)
	case errors.As(err, new(wire.ProtocolError)):
		c.refuse(wire.Error("ERR " + err.Error()))
		c.out.drop(metrics.DropProtocolError)
	case errors.Is(err, os.ErrDeadlineExceeded) && c.session.isGuest():
		c.out.drop(metrics.DropUnauthenticated)
	default:
		c.out.closing = true
	}
}

var errNoRoom = wire.Error("OOM " + wire.ErrNoRoom.Error())

// skipped answers a request that the reader has dropped. The client may have sent more without waiting, and
// that must not run in another database or outside its transaction.
func (c *conn) skipped(refusal wire.Reply) {
	c.refuse(refusal)
	if h := command.Find(handlers, c.reader.Skipped()); h != nil && h.steers() {
		c.out.drop(metrics.DropNoRoom)
	} else if h != nil {
		c.multi.passOver(h)
	}
}

// Read is how the reader gets more input. That may block, so all that has been read is answered first.
func (c *conn) Read(into []byte) (int, error) {
	c.pipeline.settle()
	if c.out.flush(); c.out.closing {
		return 0, net.ErrClosed
	}
	return c.socket.Read(into)
}

func (c *conn) quit(command.Args) wire.Reply {
	c.out.reply(wire.OK)
	c.out.closing = true
	return answered
}

func (c *conn) reset(command.Args) wire.Reply {
	c.multi.reset()
	c.session.reset()
	return wire.Status("RESET")
}
