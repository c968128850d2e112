package metrics

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/security/auth"
)

// Security describes how a node checks its callers.
type Security struct {
	// Mode is the node's --tls-mode, or "off".
	Mode string
	Open []auth.OpenUse
	// TokenExpiries has the tokens that will expire, by name.
	TokenExpiries map[string]time.Time
	ExpiredTokens int
}

func (s Security) collect(out sink) {
	modes := describe("tls_mode", "1 for the node's --tls-mode, or for off if it has no certificates. Only require keeps anybody out.", "mode")
	for _, mode := range auth.ModesByStrictness() {
		out.gauge(modes, 0, mode)
	}
	out.gauge(modes, 1, cmp.Or(s.Mode, auth.ModeOff))
	for _, use := range s.Open {
		labels := []string{use.Host, use.Protocol, use.Lacks}
		out.counter(describe("open_calls_total", "Calls, requests and RESP connections that a locked node would have refused.", "host", "protocol", "lacks"), float64(use.Calls), labels...)
		out.gauge(describe("open_streams", "Streams and RESP connections that are open now, and that a locked node would have refused.", "host", "protocol", "lacks"), float64(use.Streams), labels...)
	}
	out.gauge(describe("tokens_expired", "Tokens that have expired, and have been neither rotated nor revoked."), float64(s.ExpiredTokens))
	soonest := slices.SortedFunc(maps.Keys(s.TokenExpiries), func(a, b string) int {
		return cmp.Or(s.TokenExpiries[a].Compare(s.TokenExpiries[b]), cmp.Compare(a, b))
	})
	for _, name := range soonest[:min(len(soonest), maxNamed)] {
		out.gauge(describe("token_expiry_timestamp_seconds", "When each of the ten tokens that are next to expire runs out.", "token"), float64(s.TokenExpiries[name].Unix()), name)
	}
}
