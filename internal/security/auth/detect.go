package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

// tlsHandshakeRecord is the first byte that a TLS client sends. No request of HTTP, gRPC or RESP begins with it.
const tlsHandshakeRecord = 0x16

// detect reports whether a client speaks TLS, and returns the connection to use from then on.
// Unless the node takes only TLS, it waits for the client's first byte.
func (g *Guard) detect(raw net.Conn) (conn net.Conn, usesTLS bool, err error) {
	if g.Locked() {
		return raw, true, nil
	}
	first := make([]byte, 1)
	if _, err := io.ReadFull(raw, first); err != nil {
		return nil, false, err
	}
	return &peekedConn{Conn: raw, unread: first}, first[0] == tlsHandshakeRecord, nil
}

// peekedConn gives its reader the bytes that were read ahead, and then the rest.
type peekedConn struct {
	net.Conn
	unread []byte
}

func (c *peekedConn) Read(into []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(into)
	}
	n := copy(into, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// CloseWrite lets a server close a connection without losing its last reply.
func (c *peekedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// firstByteTimeout is how long an HTTP client may stay silent after it has connected.
const firstByteTimeout = 5 * time.Second

// mixedListener accepts connections with TLS and without. It waits for each one's first byte in a
// goroutine of its own, so that a silent client holds up no other.
type mixedListener struct {
	net.Listener
	guard    *Guard
	config   *tls.Config
	accepted chan accepted
	open     context.Context
	close    context.CancelFunc
	workers  sync.WaitGroup
}

type accepted struct {
	conn net.Conn
	err  error
}

func (g *Guard) listenMixed(plain net.Listener, config *tls.Config) net.Listener {
	l := &mixedListener{Listener: plain, guard: g, config: config, accepted: make(chan accepted)}
	l.open, l.close = context.WithCancel(context.Background())
	l.workers.Go(func() {
		for l.open.Err() == nil {
			if raw, err := plain.Accept(); err != nil {
				l.offer(accepted{err: err}) // the server decides whether to go on, and how soon
			} else {
				l.workers.Go(func() { l.sort(raw) })
			}
		}
	})
	return l
}

func (l *mixedListener) sort(raw net.Conn) {
	waiting, cancel := context.WithTimeout(l.open, firstByteTimeout)
	defer cancel()
	stop := context.AfterFunc(waiting, func() { _ = raw.Close() })
	conn, usesTLS, err := l.guard.detect(raw)
	if usesTLS {
		conn = tls.Server(conn, l.config)
	}
	if !stop() || err != nil || !l.offer(accepted{conn: conn}) {
		_ = raw.Close() // nothing was sent on it
	}
}

func (l *mixedListener) offer(a accepted) bool {
	select {
	case l.accepted <- a:
		return true
	case <-l.open.Done():
		return false
	}
}

func (l *mixedListener) Accept() (net.Conn, error) {
	select {
	case a := <-l.accepted:
		return a.conn, a.err
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *mixedListener) Close() error {
	l.close()
	defer l.workers.Wait()
	return l.Listener.Close()
}
