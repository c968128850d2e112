package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// A token travels in this header, after the scheme and a space.
const (
	AuthorizationHeader = "authorization"
	BearerScheme        = "Bearer"
)

// Credentials are how a client proves who it is, and checks whom it has reached. The
// zero value is for a cluster without TLS.
type Credentials struct {
	TLS *tls.Config
	// Token never travels in the clear. If it is set and TLS is nil, TLS is used with the system's CAs.
	Token string
	// Source, if set, takes the place of Token with one that may change.
	Source *TokenSource
}

// Check returns an error if the token cannot be sent in a header. The error does not contain the token.
func (c Credentials) Check() error { return checkSecret(c.Token) }

func checkSecret(secret string) error {
	if strings.ContainsFunc(secret, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return errors.New("the token holds a space, a line break or another character that no token has")
	}
	return nil
}

// Secure reports whether connections use TLS.
func (c Credentials) Secure() bool { return c.TLS != nil || c.Token != "" || c.Source != nil }

// DialOptions returns options that go after those of the function DialOptions.
func (c Credentials) DialOptions() []grpc.DialOption {
	var options []grpc.DialOption
	if c.Secure() {
		options = append(options, grpc.WithTransportCredentials(credentials.NewTLS(c.TLS)))
	}
	if c.Source != nil {
		options = append(options, grpc.WithPerRPCCredentials(c.Source))
	} else if c.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer{AuthorizationHeader: BearerScheme + " " + c.Token}))
	}
	return options
}

type bearer map[string]string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return b, nil
}

func (bearer) RequireTransportSecurity() bool { return true }
