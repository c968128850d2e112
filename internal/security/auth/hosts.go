package auth

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
)

// OnlyUnder protects pages that need no token against DNS rebinding. It answers a request only if its
// Host header is one of some names, "localhost" or an IP address. Any web site can point its own name at
// a node's address, and a browser then lets that site read the pages, but it sends the site's name as the host.
//
// Health probes are answered under any name, since load balancers send arbitrary ones.
func OnlyUnder(names []string, pages http.Handler) http.Handler {
	// Browsers always name a host, so a request without one is from something else.
	allowed := map[string]bool{"": true, "localhost": true}
	for _, name := range names {
		allowed[hostOf(name)] = true
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := hostOf(r.Host)
		if _, notIP := netip.ParseAddr(host); notIP != nil && !allowed[host] && !isProbe(r.URL.Path) {
			http.Error(w, fmt.Sprintf("this node does not answer under the name %q; use its IP address, or start it with --http-hosts and that name", host), http.StatusForbidden)
			return
		}
		pages.ServeHTTP(w, r)
	})
}

// hostOf returns the host of HOST or HOST:PORT, in the form in which hosts are compared.
func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return strings.TrimSuffix(strings.ToLower(strings.Trim(address, "[]")), ".")
}

func isProbe(page string) bool { return page == "/healthz" || page == "/readyz" }
