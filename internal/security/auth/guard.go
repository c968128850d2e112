package auth

import (
	"context"
	"crypto/tls"
	"errors"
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
	config Config
	open   openCallers
	// warnings limits how often a peer with a bad certificate is logged, since gRPC dials it again and
	// again. leaks does the same for tokens that arrive without TLS.
	warnings, leaks rate.Sometimes
}

// Config describes a node that has certificates.
type Config struct {
	Certs   *certs.Store
	Keyring *Keyring
	Mode    Mode
	// Names are the hosts under which the node's pages answer without TLS, as for OnlyUnder.
	Names  []string
	Logger *slog.Logger
}

// NewGuard returns the guard of a node that has certificates.
func NewGuard(config Config) *Guard {
	const logInterval = 30 * time.Second
	return &Guard{
		config: config, open: openCallers{uses: map[OpenCaller]*OpenUse{}},
		warnings: rate.Sometimes{Interval: logInterval}, leaks: rate.Sometimes{Interval: logInterval},
	}
}

// DialOptions returns the options that secure a connection to another node.
func (g *Guard) DialOptions() []grpc.DialOption {
	if g == nil || g.config.Mode == Allow {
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
	holder, err := g.config.Certs.Verify(state.PeerCertificates)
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

// presented is what a caller has shown.
type presented struct {
	usesTLS       bool
	authorization []string
	certificate   func() certified
}

// authorize returns the caller's grant, or an error unless that has the rank which a method or page
// needs. A token takes precedence over a certificate, so a caller that has both never gets more than
// its token allows.
//
// A node that is not locked yet gives the nil Grant to a caller that shows nothing. Whatever a caller
// does show is checked, so that a mistake comes to light before the node is locked.
func (g *Guard) authorize(least rank, what string, shown presented) (*Grant, error) {
	secret, isBearer := bearerSecret(shown.authorization)
	var caller certified
	switch {
	case !shown.usesTLS:
		return nil, g.checkPlain(secret)
	case least == rankAnyone:
		return anonymous, nil
	case len(shown.authorization) == 0:
		caller = shown.certificate()
	case isBearer:
		caller.grant, caller.err = g.config.Keyring.find(secret)
	default:
		caller.err = errNotBearer
	}
	if caller.err == nil {
		return caller.grant, caller.grant.checkRank(least, what)
	} else if g.PartWay() && errors.Is(caller.err, errNoCredentials) {
		return nil, nil
	}
	return nil, caller.err
}

func bearerSecret(authorization []string) (secret string, ok bool) {
	if len(authorization) != 1 {
		return "", false
	}
	scheme, secret, _ := strings.Cut(authorization[0], " ")
	return secret, strings.EqualFold(scheme, rpc.BearerScheme)
}

// checkPlain decides on a caller without TLS. Its password is ignored, as it was before the node had
// certificates. But a real token is refused, so that no client is left sending one in the clear.
func (g *Guard) checkPlain(secret string) error {
	if g.Locked() {
		return errNoCredentials
	}
	name, known := g.config.Keyring.nameOf(secret)
	if !known {
		return nil
	}
	g.leaks.Do(func() { g.config.Logger.Warn("a caller sent a token without TLS; rotate the token", "token", name) })
	return ErrInTheClear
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
