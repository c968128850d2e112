package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// This file is for protocols in which a connection authenticates once, and not with each call.

// ErrNotReady means that the node knows no tokens yet.
var ErrNotReady = errors.New("the node is not part of a cluster yet, so it knows no tokens")

// Secure makes the TLS handshake of a client's connection. It also returns the grant of the client's
// certificate, if that is a good one. The guard must not be nil.
func (g *Guard) Secure(ctx context.Context, raw net.Conn) (net.Conn, *Grant, error) {
	conn := tls.Server(raw, g.certs.ServerConfig())
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, nil, err
	}
	return conn, g.checkCertificate(new(conn.ConnectionState())).grant, nil
}

// Token returns the grant of a token's secret. The guard must not be nil.
func (g *Guard) Token(secret string) (*Grant, error) {
	grant, err := g.keyring.find(secret)
	if errors.Is(err, errNoTokensYet) {
		return nil, ErrNotReady
	}
	return grant, err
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
