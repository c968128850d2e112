package auth

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

// Guard is the door of a node. A nil Guard, for a node without TLS, lets all through.
type Guard struct {
	certs   *certs.Store
	keyring *Keyring
	logger  *slog.Logger
	// complaints spaces the warnings of peers with bad certificates, which are dialled again and again.
	complaints rate.Sometimes
}

// NewGuard returns the guard of a node that has certificates.
func NewGuard(certs *certs.Store, keyring *Keyring, logger *slog.Logger) *Guard {
	return &Guard{certs: certs, keyring: keyring, logger: logger, complaints: rate.Sometimes{Interval: 30 * time.Second}}
}

// DialOptions returns what a connection to another node needs.
func (g *Guard) DialOptions() []grpc.DialOption {
	if g == nil {
		return nil
	}
	return []grpc.DialOption{grpc.WithTransportCredentials(handshaker{g})}
}

// bearer is who a connection's certificate says that its caller is.
type bearer struct {
	grant *Grant
	err   error // why there is no grant
}

func bearerOf(holder certs.Holder, err error) bearer {
	if err != nil {
		return bearer{err: unauthenticated("the client's certificate is refused: " + err.Error())}
	}
	grant := &Grant{name: "cert:" + holder.Name, rank: rankAdmin, lasts: holder.Trusted}
	if holder.Role == certs.Node {
		grant.rank = rankNode
	}
	return bearer{grant: grant}
}

// identify goes by the token if there is one, so that a caller never gets more than
// it asked for through a certificate that it also has.
func (g *Guard) identify(authorization []string, certificate bearer) (*Grant, error) {
	if len(authorization) == 0 {
		return certificate.grant, certificate.err
	}
	scheme, secret, _ := strings.Cut(authorization[0], " ")
	if len(authorization) > 1 || !strings.EqualFold(scheme, rpc.BearerScheme) {
		return nil, errNotBearer
	}
	return g.keyring.find(secret)
}

// lasting returns a context that has the grant, and ends with it.
func lasting(ctx context.Context, grant *Grant) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(withGrant(ctx, grant))
	stop := context.AfterFunc(grant.lasts, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
