package auth

import (
	"context"
	"crypto/tls"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/rpc"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

// Guard authenticates and authorizes every call to a node. A node without TLS has a nil Guard, which allows everything.
type Guard struct {
	certs   *certs.Store
	keyring *Keyring
	logger  *slog.Logger
	// warnings limits how often a peer with a bad certificate is logged, since gRPC dials it again and again.
	warnings rate.Sometimes
}

// NewGuard returns the guard of a node that has certificates.
func NewGuard(certs *certs.Store, keyring *Keyring, logger *slog.Logger) *Guard {
	return &Guard{certs: certs, keyring: keyring, logger: logger, warnings: rate.Sometimes{Interval: 30 * time.Second}}
}

// DialOptions returns the options that secure a connection to another node.
func (g *Guard) DialOptions() []grpc.DialOption {
	if g == nil {
		return nil
	}
	return []grpc.DialOption{grpc.WithTransportCredentials(handshaker{g})}
}

// certified is the result of checking a client's certificate: a grant, or the reason why there is none.
type certified struct {
	grant *Grant
	err   error
}

// checkCertificate verifies the client's certificate after the handshake, which has proved only that
// the client has the certificate's key. A client with a bad certificate thus gets an error that explains
// the problem, where a failed handshake would leave it with a broken pipe.
func (g *Guard) checkCertificate(state *tls.ConnectionState) certified {
	if state == nil || len(state.PeerCertificates) == 0 {
		return certified{err: errNoCredentials}
	}
	holder, err := g.certs.Verify(state.PeerCertificates)
	if err != nil {
		return certified{err: unauthenticated("the client's certificate is refused: " + err.Error())}
	}
	grant := &Grant{name: "cert:" + holder.Name, rank: rankAdmin, lasts: holder.Trusted}
	if holder.Role == certs.Node {
		grant.rank = rankNode
	}
	return certified{grant: grant}
}

// anonymous is the grant of a call that needs no credentials.
var anonymous = &Grant{lasts: context.Background()}

// authorize returns the caller's grant, or an error unless that has the rank which a method or page
// needs. A token takes precedence over a certificate, so a caller that has both never gets more than
// its token allows.
func (g *Guard) authorize(least rank, what string, authorization []string, certificate func() certified) (*Grant, error) {
	if least == rankAnyone {
		return anonymous, nil
	}
	var caller certified
	if len(authorization) == 0 {
		caller = certificate()
	} else if scheme, secret, _ := strings.Cut(authorization[0], " "); len(authorization) == 1 && strings.EqualFold(scheme, rpc.BearerScheme) {
		caller.grant, caller.err = g.keyring.find(secret)
	} else {
		caller.err = errNotBearer
	}
	if caller.err != nil {
		return nil, caller.err
	}
	return caller.grant, caller.grant.checkRank(least, what)
}

// boundTo returns a context that carries a grant, and is cancelled when the grant is withdrawn.
func boundTo(ctx context.Context, grant *Grant) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithValue(ctx, grantKey{}, grant))
	stop := context.AfterFunc(grant.lasts, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
