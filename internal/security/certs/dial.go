package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// DialOption has gRPC make each new connection with base and what the files hold at that
// moment, and closes a connection once the CA that it rests on has left the bundle.
func (c *ClientFiles) DialOption(base *tls.Config) grpc.DialOption {
	return grpc.WithTransportCredentials(clientHandshaker{credentials.NewTLS(base), c, base.Clone()})
}

type clientHandshaker struct {
	credentials.TransportCredentials
	files *ClientFiles
	base  *tls.Config
}

func (h clientHandshaker) Clone() credentials.TransportCredentials { return h }

func (h clientHandshaker) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := credentials.NewTLS(h.files.Config(h.base)).ClientHandshake(ctx, authority, raw)
	if err != nil {
		return nil, nil, err
	}
	chains := info.(credentials.TLSInfo).State.VerifiedChains
	if len(chains) == 0 { // the program has turned verification off
		return conn, info, nil
	}
	watching, stop := context.WithCancel(context.Background())
	watched := &watchedConn{Conn: conn, stop: stop}
	watched.watcher.Go(func() { h.closeOnceDistrusted(watching, conn, chains) })
	return watched, info, nil
}

// closeOnceDistrusted wants the CA missing at two looks in a row, since a bundle that is
// being written may lack it for a moment.
func (h clientHandshaker) closeOnceDistrusted(ctx context.Context, conn net.Conn, chains [][]*x509.Certificate) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for misses := 0; misses < 2; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if misses++; h.files.trusts(chains) {
			misses = 0
		}
	}
	_ = conn.Close() // gRPC finds that out, and dials again
}

// watchedConn ends the goroutine that watches it when it is closed.
type watchedConn struct {
	net.Conn
	stop    context.CancelFunc
	watcher sync.WaitGroup
}

func (c *watchedConn) Close() error {
	c.stop()
	defer c.watcher.Wait()
	return c.Conn.Close()
}
