package auth

import (
	"crypto/tls"
	"net"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// Listener returns an HTTP listener with TLS on it.
func (g *Guard) Listener(plain net.Listener) net.Listener {
	if g == nil || plain == nil {
		return plain
	}
	return tls.NewListener(plain, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return g.certs.BrowserConfig(), nil
	}})
}

// Protect puts the guard before all of a node's pages. A request's context ends when
// its token is revoked.
func (g *Guard) Protect(pages http.Handler) http.Handler {
	if g == nil {
		return pages
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		grant, err := g.admitRequest(r)
		if err != nil {
			refuseRequest(w, status.Convert(err))
			return
		}
		ctx, cancel := lasting(r.Context(), grant)
		defer cancel()
		pages.ServeHTTP(w, r.WithContext(ctx))
	})
}

func (g *Guard) admitRequest(r *http.Request) (*Grant, error) {
	least := rankForRequest(r)
	if least == rankAnyone {
		return nobody, nil
	}
	grant, err := g.identify(r.Header.Values(rpc.AuthorizationHeader), bearerOn(g.certs, r.TLS))
	if err != nil {
		return nil, err
	}
	return grant, grant.reaches(least, "this page")
}

func refuseRequest(w http.ResponseWriter, why *status.Status) {
	switch why.Code() {
	case codes.Unauthenticated:
		w.Header().Set("WWW-Authenticate", rpc.BearerScheme)
		http.Error(w, why.Message(), http.StatusUnauthorized)
	case codes.PermissionDenied:
		http.Error(w, why.Message(), http.StatusForbidden)
	default:
		http.Error(w, why.Message(), http.StatusServiceUnavailable)
	}
}
