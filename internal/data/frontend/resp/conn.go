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
)

const (
	// authTimeout is how long a client has for its handshake and its AUTH.
	authTimeout = 10 * time.Second
	// Replies are sent once they have flushBytes, or there is nothing more to read.
	flushBytes = 32 << 10
	// A request of up to smallRequestBytes is read even if the budget has no room.
	smallRequestBytes = 16 << 10
)

// conn is one client's connection. All of it belongs to one goroutine.
type conn struct {
	server *Server
	socket *socket
	reader *wire.Reader
	session
	pipeline pipeline
	multi    multi

	// out has the replies that are yet to be sent.
	out []byte
	// requestBytes is the size of the request that is being read or dispatched.
	requestBytes int
	share        share
	// closing is set once no further command may run or be answered.
	closing bool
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
	c := &conn{server: s, socket: newSocket(secured, &s.budget), share: share{budget: &s.budget}}
	defer c.socket.close()
	defer c.share.fit(0)
	c.reader = wire.NewReader(c)
	c.reader.Reserve = c.reserve
	c.session = session{id: s.lastID.Add(1), opened: time.Now(), credentials: credentials, hangUp: hangUp}
	c.resetSession()
	defer func() { c.unwatchGrant() }()
	defer context.AfterFunc(s.draining, func() { _ = raw.SetReadDeadline(time.Now()) })()
	c.readAll()
}

func (c *conn) readAll() {
	for !c.closing {
		c.requestBytes = 0
		switch args, err := c.reader.Request(); {
		case err != nil:
			c.unreadable(err)
		case len(args) > 0 && !c.closing:
			c.server.config.Counts.Commands.Add(1)
			c.noteOpenUse(args[0])
			c.dispatch(args)
		}
	}
	c.flush()
	c.socket.linger()
}

func (c *conn) unreadable(err error) {
	switch {
	case errors.Is(err, wire.ErrTooLarge):
		c.skipped(wire.Error("ERR " + err.Error()))
	case errors.Is(err, wire.ErrNoRoom):
		c.skipped(errNoRoom)
	case errors.Is(err, wire.ErrHTTP): // a web page can make a browser send one, with commands in its body
		c.drop(metrics.DropHTTP)
	case errors.As(err, new(wire.ProtocolError)):
		c.refuse(wire.Error("ERR " + err.Error()))
		c.drop(metrics.DropProtocolError)
	case errors.Is(err, os.ErrDeadlineExceeded) && c.reader.Guest:
		c.drop(metrics.DropUnauthenticated)
	default:
		c.closing = true
	}
}

var errNoRoom = wire.Error("OOM " + wire.ErrNoRoom.Error())

// skipped answers a request that the reader has dropped. The client may have sent more without waiting, and
// that must not run in another database or outside its transaction.
func (c *conn) skipped(refusal wire.Reply) {
	c.refuse(refusal)
	if h := command.Find(handlers, c.reader.Skipped()); h != nil && h.steers() {
		c.drop(metrics.DropNoRoom)
	} else if h != nil {
		c.passOver(h)
	}
}

// Read is how the reader gets more input. That may block, so all that has been read is answered first.
func (c *conn) Read(into []byte) (int, error) {
	c.settle()
	if c.flush(); c.closing {
		return 0, net.ErrClosed
	}
	return c.socket.Read(into)
}

// reserve never refuses a small request, which may be the EXEC that frees the memory. Whatever keeps such a
// request asks the budget itself.
func (c *conn) reserve(bytes int) bool {
	c.requestBytes += bytes
	return c.fit(0) || c.requestBytes <= smallRequestBytes
}

// fit makes the connection's share of the budget cover all that it holds, and some more bytes.
func (c *conn) fit(more int) bool {
	return c.share.fit(more + c.requestBytes + c.pipeline.bytes + c.multi.queuedBytes + c.multi.watchedBytes + len(c.out))
}

// drop ends the connection after the replies that it has given so far.
func (c *conn) drop(why metrics.Drop) {
	if !c.closing {
		c.closing = true
		c.server.config.Counts.Drops[why].Add(1)
	}
}

func (c *conn) reply(reply wire.Reply) {
	if !c.makeRoom(reply.Bytes()) {
		return
	}
	if c.out = reply.Append(c.out, c.protocol); reply.Failed() {
		c.server.config.Counts.Errors.Add(1)
	}
}

// relay is reply for one that is encoded already.
func (c *conn) relay(encoded []byte) {
	if !c.makeRoom(len(encoded)) {
		return
	}
	if c.out = append(c.out, encoded...); wire.Kind(encoded[0]) == wire.KindError {
		c.server.config.Counts.Errors.Add(1)
	}
}

// makeRoom reports whether a reply may be given. If there is no room, no error can stand in for it, since
// its command has taken effect.
func (c *conn) makeRoom(bytes int) bool {
	if len(c.out) >= flushBytes {
		c.flush()
	}
	if bytes >= allowanceBytes && !c.fit(bytes) {
		c.drop(metrics.DropNoRoom)
	}
	return !c.closing
}

func (c *conn) flush() {
	send := c.socket.send
	if c.reader.Guest {
		send = c.socket.sendToGuest
	}
	if err := send(c.out); errors.Is(err, os.ErrDeadlineExceeded) {
		c.drop(metrics.DropNotReading)
	} else if err != nil {
		c.closing = true
	}
	if c.out = c.out[:0]; cap(c.out) > 2*flushBytes {
		c.out = nil
	}
	c.fit(0)
}
