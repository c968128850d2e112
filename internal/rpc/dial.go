package rpc

import (
	"context"
	"net"
	"time"
)

const (
	// ConnectTimeout bounds the making of a connection: DNS, TCP, TLS and HTTP/2's greeting. It
	// outlasts a resolver that waits 5 s for each of several servers. Failover does not wait for
	// it, since heartbeats and pings decide that a node is down.
	ConnectTimeout = 20 * time.Second
	// redialInterval is how long an attempt may go unanswered before another is begun beside it.
	redialInterval = time.Second
)

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// dialDirect connects without a proxy.
func dialDirect(ctx context.Context, address string) (net.Conn, error) {
	return dialStaggered(ctx, new(net.Dialer).DialContext, address)
}

// dialStaggered starts a new attempt every redialInterval, and returns the result of the first one to
// finish. Earlier attempts keep running, so a slow answer can still be used. Each new attempt looks the
// name up again and does not wait for TCP's long retransmission pauses. So a node that returns, perhaps
// at another IP address, is reached at once.
func dialStaggered(ctx context.Context, dial dialFunc, address string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		conn net.Conn
		err  error
	}
	first := make(chan attempt)
	for {
		go func() {
			conn, err := dial(ctx, "tcp", address)
			select {
			case first <- attempt{conn, err}:
			case <-ctx.Done():
				if err == nil {
					_ = conn.Close() // nothing was sent on it
				}
			}
		}()
		select {
		case a := <-first:
			return a.conn, a.err
		case <-ctx.Done():
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: ctx.Err()}
		case <-time.After(redialInterval):
		}
	}
}
