package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"google.golang.org/grpc/credentials"

	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

// handshaker is gRPC's TLS with the certificates as they are at each handshake. A
// connection lasts only while the CA of the other side's certificate is trusted.
type handshaker struct{ *Guard }

// visitor is what the server knows of a connection.
type visitor struct {
	credentials.TLSInfo
	bearer bearer
}

func (h handshaker) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := credentials.NewTLS(h.certs.ServerConfig()).ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	v := visitor{TLSInfo: info.(credentials.TLSInfo)}
	if v.bearer = bearerOn(h.certs, &v.State); v.bearer.grant != nil {
		conn = closeWith(v.bearer.grant.lasts, conn)
	}
	return conn, v, nil
}

// bearerOn checks the client's certificate after the handshake, which has proved only
// that the client has its key. A bad one is thus refused in words, where a failed
// handshake would leave the client with a broken pipe.
func bearerOn(store *certs.Store, state *tls.ConnectionState) bearer {
	if state == nil || len(state.PeerCertificates) == 0 {
		return bearer{err: errNoCredentials}
	}
	return bearerOf(store.Verify(state.PeerCertificates))
}

func (h handshaker) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := credentials.NewTLS(h.certs.ClientConfig()).ClientHandshake(ctx, authority, raw)
	if errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(tls.RecordHeaderError)) {
		// gRPC keeps this to itself while a call waits for the connection.
		h.complaints.Do(func() {
			h.logger.Warn("a peer has no certificate that this node can accept", "address", authority, "error", err)
		})
	}
	if err != nil {
		return nil, nil, err
	}
	holder, err := h.certs.Verify(info.(credentials.TLSInfo).State.PeerCertificates)
	if err == nil && holder.Role != certs.Node {
		err = fmt.Errorf("it is that of an %s", holder.Role)
	}
	if err != nil {
		_ = conn.Close() // nothing was sent on it
		return nil, nil, fmt.Errorf("%s has no node's certificate: %w", authority, err)
	}
	return closeWith(holder.Trusted, conn), info, nil
}

func (handshaker) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}
func (h handshaker) Clone() credentials.TransportCredentials { return h }
func (handshaker) OverrideServerName(string) error           { return nil }

type mortalConn struct {
	net.Conn
	spare func() bool
}

// closeWith returns a connection that is closed when ctx ends.
func closeWith(ctx context.Context, conn net.Conn) net.Conn {
	return mortalConn{Conn: conn, spare: context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

func (c mortalConn) Close() error {
	c.spare()
	return c.Conn.Close()
}
