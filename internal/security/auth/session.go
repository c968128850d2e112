package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// This file is for protocols in which a connection authenticates once, and not with each call.

// ErrNotReady means that the node knows no tokens yet.
var ErrNotReady = errors.New("the node is not part of a cluster yet, so it knows no tokens")

// Session is one client's connection. It belongs to one goroutine. A node without certificates has a
// session with the nil Guard, in which every caller gets the nil Grant.
type Session struct {
	guard   *Guard
	address string
	usesTLS bool
	// Certificate is the grant of the client's certificate, if it has a good one.
	Certificate *Grant
	// CertificateRefusal says what is wrong with the client's certificate, if it has a bad one.
	CertificateRefusal string
	// release is set while the connection counts as an open caller's.
	release func()
}

// Begin makes the TLS handshake of a client's connection, if there is to be one, within a timeout.
// A client that may do without TLS may stay silent for as long as ctx lasts.
func (g *Guard) Begin(ctx context.Context, raw net.Conn, timeout time.Duration) (net.Conn, *Session, error) {
	session := &Session{guard: g, address: raw.RemoteAddr().String()}
	if g == nil {
		return raw, session, nil
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn, usesTLS, err := g.detect(raw)
	if stop(); err != nil || !usesTLS {
		return conn, session, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	secured := tls.Server(conn, g.config.Certs.ServerConfig())
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, nil, err
	}
	shown := g.checkCertificate(new(secured.ConnectionState()))
	session.usesTLS, session.Certificate = true, shown.grant
	if shown.err != nil && !errors.Is(shown.err, errNoCredentials) {
		session.CertificateRefusal = status.Convert(shown.err).Message()
	}
	return secured, session, nil
}

// NeedsGrant reports whether the client may run no command without a grant. A node that is not locked yet
// lets in a client that shows nothing, but not one that shows a bad certificate, just as authorize does.
func (s *Session) NeedsGrant() bool { return s.guard.Locked() || s.CertificateRefusal != "" }

// Token returns the grant of a password. That is the nil Grant where passwords are ignored.
func (s *Session) Token(secret string) (*Grant, error) {
	if s.guard == nil {
		return nil, nil
	} else if !s.usesTLS {
		return nil, s.guard.checkPlain(secret)
	}
	grant, err := s.guard.config.Keyring.find(secret)
	if errors.Is(err, errNoTokensYet) {
		return nil, ErrNotReady
	}
	return grant, err
}

// Acts says that the client runs a command for which a locked node needs a grant. If the client has
// none and is let in all the same, the connection counts as an open caller's from then on.
func (s *Session) Acts(grant *Grant) {
	if grant != nil {
		s.End()
	} else if s.release == nil && s.guard.PartWay() && !s.NeedsGrant() {
		s.release = s.guard.open.hold(s.guard.open.note(s.address, overRESP, s.usesTLS))
	}
}

// End stops counting the connection.
func (s *Session) End() {
	if s.release != nil {
		s.release()
		s.release = nil
	}
}

// Tenant returns the one tenant that a token is for. If it is not for exactly one, that is the default tenant.
func (g *Grant) Tenant() keyspace.Tenant {
	if g != nil && len(g.writable) == 1 {
		for tenant := range g.writable {
			return tenant
		}
	}
	return keyspace.DefaultTenant
}

// OnWithdrawal has a function called when the grant is withdrawn, unless stop is called first.
func (g *Grant) OnWithdrawal(withdrawn func()) (stop func() bool) {
	if g == nil {
		return func() bool { return true }
	}
	return context.AfterFunc(g.lasts, withdrawn)
}
