package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// DialOption makes gRPC secure each new connection with base and the current contents of the files.
// A connection is closed once the CA that signed the server's certificate has left the bundle.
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
	stop := syncx.Background(context.Background(), func(ctx context.Context) { h.closeOnceDistrusted(ctx, conn, chains) })
	return hookedConn{conn, stop}, info, nil
}

// closeOnceDistrusted closes a connection when two polls in a row have not found its CA. One is not
// enough, since a bundle that is being written may lack the CA for a moment.
func (h clientHandshaker) closeOnceDistrusted(ctx context.Context, conn net.Conn, chains [][]*x509.Certificate) {
	for misses := 0; syncx.Sleep(ctx, pollInterval); {
		if misses++; h.files.trusts(chains) {
			misses = 0
		} else if misses == 2 {
			_ = conn.Close() // gRPC notices that, and dials again
			return
		}
	}
}

// CloseWith returns a connection that is also closed when ctx ends.
func CloseWith(ctx context.Context, conn net.Conn) net.Conn {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return hookedConn{conn, func() { stop() }}
}

// hookedConn calls a function after it has been closed.
type hookedConn struct {
	net.Conn
	closed func()
}

func (c hookedConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}
