package auth

import (
	"crypto/tls"
	"net"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// Listener adds TLS to the listener of the HTTP server.
func (g *Guard) Listener(plain net.Listener) net.Listener {
	if g == nil {
		return plain
	}
	config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return g.config.Certs.BrowserConfig(), nil }}
	if g.PartWay() {
		return g.listenMixed(plain, config)
	}
	return tls.NewListener(plain, config)
}

// Protect checks every request before it reaches a node's pages. A request's context is
// cancelled when its token is revoked or expires.
func (g *Guard) Protect(pages http.Handler) http.Handler {
	if g == nil {
		return pages
	}
	plainPages := OnlyUnder(g.config.Names, pages)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		grant, err := g.authorize(rankForRequest(r), "this page", presented{
			usesTLS: r.TLS != nil, authorization: r.Header.Values(rpc.AuthorizationHeader), certificate: func() certified { return g.checkCertificate(r.TLS) },
		})
		if err != nil {
			refuseRequest(w, status.Convert(err))
			return
		}
		if grant == nil {
			if g.open.note(r.RemoteAddr, overHTTP, r.TLS != nil); r.TLS == nil {
				plainPages.ServeHTTP(w, r)
			} else {
				pages.ServeHTTP(w, r)
			}
			return
		}
		ctx, cancel := boundTo(r.Context(), grant)
		defer cancel()
		pages.ServeHTTP(w, r.WithContext(ctx))
	})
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
