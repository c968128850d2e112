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

// handshaker implements gRPC's transport credentials. Each handshake uses the certificates that are
// current at that moment, and a connection is closed when the other side's CA leaves the bundle.
type handshaker struct{ *Guard }

// connectionInfo is what the server learns about a client in the handshake.
type connectionInfo struct {
	credentials.TLSInfo
	usesTLS     bool
	certificate certified
}

func (h handshaker) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, usesTLS, err := h.detect(raw) // gRPC has set a deadline
	if err != nil {
		return nil, nil, err
	} else if !usesTLS {
		return conn, connectionInfo{}, nil
	}
	conn, info, err := credentials.NewTLS(h.config.Certs.ServerConfig()).ServerHandshake(conn)
	if err != nil {
		return nil, nil, err
	}
	client := connectionInfo{TLSInfo: info.(credentials.TLSInfo), usesTLS: true}
	if client.certificate = h.checkCertificate(&client.State); client.certificate.grant != nil {
		conn = certs.CloseWith(client.certificate.grant.lasts, conn)
	}
	return conn, client, nil
}

func (h handshaker) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := credentials.NewTLS(h.config.Certs.ClientConfig()).ClientHandshake(ctx, authority, raw)
	if errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(tls.RecordHeaderError)) {
		// gRPC does not report this error to a call that waits for the connection.
		h.warnings.Do(func() {
			h.config.Logger.Warn("a peer has no certificate that this node can accept", "address", authority, "error", err)
		})
	}
	if err != nil {
		return nil, nil, err
	}
	holder, err := h.config.Certs.Verify(info.(credentials.TLSInfo).State.PeerCertificates)
	if err == nil && holder.Role != certs.Node {
		err = fmt.Errorf("it is that of an %s", holder.Role)
	}
	if err != nil {
		_ = conn.Close() // nothing was sent on it
		return nil, nil, fmt.Errorf("%s has no node's certificate: %w", authority, err)
	}
	return certs.CloseWith(holder.Trusted, conn), info, nil
}

func (handshaker) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "tls"}
}
func (h handshaker) Clone() credentials.TransportCredentials { return h }
func (handshaker) OverrideServerName(string) error           { return nil }
