package auth

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

func TestOnlyANodesCertificateSpeaksForAName(t *testing.T) {
	token, admin, node := &Grant{name: "deploy", rank: rankAdmin}, &Grant{name: "cert:admin", rank: rankAdmin}, &Grant{name: "cert:db1", rank: rankNode}
	for _, test := range []struct {
		grant        *Grant
		passed, want string
	}{
		{token, "", "deploy"},
		{admin, "", "cert:admin"},
		{nil, "", "127.0.0.1:4000"},
		{token, "other", "deploy"},
		{admin, "other", "cert:admin"},
		{node, "deploy", "deploy"},
		{node, "cert:two\nlines", `cert:two\nlines`},
		{nil, "127.0.0.2:5000", "127.0.0.2:5000"},
		{nil, "cert:admin", "cert:admin (according to 127.0.0.1:4000)"},
	} {
		ctx := peer.NewContext(context.WithValue(t.Context(), grantKey{}, test.grant), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 4000}})
		if test.passed != "" {
			ctx = metadata.NewIncomingContext(ctx, metadata.Pairs(ActorHeader, test.passed))
		}
		if got := Actor(ctx); got != test.want {
			t.Errorf("caller %q passes on %q, and the actor is %q; want %q", test.grant.Name(), test.passed, got, test.want)
		}
	}
}
