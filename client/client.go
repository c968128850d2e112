// Package client is the Go client of Heatsink.
//
// One Client serves a whole program. It sends concurrent calls to their partitions'
// leaders in shared batches, and retries through failovers, splits and moves until the
// call's context ends, or for 30 seconds if that has no deadline. A write is applied at
// most once however often it is retried.
//
// A call that fails was not applied, unless its error is [ErrUnknownOutcome].
package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/rpc"
)

const defaultCacheBytes = 16 << 20

// Client is a connection to a cluster. It is safe for concurrent use.
type Client struct {
	router *route.Router
	hook   *callHook
}

// Option adjusts a client. The zero value does nothing.
type Option struct{ apply func(*dialConfig) }

type dialConfig struct {
	route.ClientConfig
	credentials rpc.Credentials
	hook        *callHook
	// askToken is set in place of credentials.Token for a token that may change.
	askToken func(context.Context) (string, error)
}

// WithToken sends the secret of "kvctl token create" with every call. It is never sent in
// the clear: without [WithTLS], the client uses TLS with the system's CAs.
func WithToken(secret string) Option {
	return Option{func(c *dialConfig) { c.credentials.Token, c.askToken = strings.TrimSpace(secret), nil }}
}

// WithName gives the name under which "kvctl hot" lists this client, in printable ASCII.
// Without one, it goes by its IP address. With a token, it always goes by the token's name.
func WithName(name string) Option {
	return Option{func(c *dialConfig) { c.Name = name }}
}

// WithDialOptions adds gRPC options to the connection to each node.
func WithDialOptions(options ...grpc.DialOption) Option {
	return Option{func(c *dialConfig) { c.DialOptions = append(c.DialOptions, options...) }}
}

// WithCacheBytes bounds the values of hot keys that the client keeps for reads with
// [MaxStaleness]. The default is 16 MiB.
func WithCacheBytes(bytes int) Option {
	return Option{func(c *dialConfig) { c.CacheBytes = bytes }}
}

// Dial connects to the cluster behind some endpoints, each a node's HOST:PORT. One that
// answers is enough: the client learns the others, and from then on talks to no other
// cluster. If none does, the error is [ErrUnavailable], or [ErrDenied] if the
// token was refused.
func Dial(ctx context.Context, endpoints []string, options ...Option) (*Client, error) {
	config := dialConfig{ClientConfig: route.ClientConfig{Endpoints: slices.Clone(endpoints), CacheBytes: defaultCacheBytes}}
	for _, option := range options {
		if option.apply != nil {
			option.apply(&config)
		}
	}
	if len(endpoints) == 0 || slices.Contains(endpoints, "") {
		return nil, invalid(errors.New("endpoints must name at least one node, each as HOST:PORT"))
	}
	if strings.ContainsFunc(config.Name, func(c rune) bool { return c < ' ' || c > '~' }) {
		return nil, invalid(fmt.Errorf("the client's name %q is not printable ASCII", config.Name))
	}
	if err := config.credentials.Check(); err != nil {
		return nil, invalid(err)
	}
	if config.askToken != nil {
		source, err := rpc.NewTokenSource(ctx, config.askToken)
		if err != nil {
			return nil, tokenError(err)
		}
		config.credentials.Source, config.Token = source, source
	}
	config.DialOptions = slices.DeleteFunc(config.DialOptions, func(o grpc.DialOption) bool { return o == nil })
	config.DialOptions = append(securityOptions(config.credentials), config.DialOptions...)
	router, err := route.Dial(ctx, config.ClientConfig)
	if err != nil {
		return nil, dialError(ctx, config.credentials, err)
	}
	return &Client{router, config.hook}, nil
}

// Close ends the connections. Calls under way fail.
func (c *Client) Close() error {
	c.router.Close()
	return nil
}

// Tenant returns a handle on a tenant's keys. An empty name means "default". A tenant
// exists once it is written to.
func (c *Client) Tenant(name string) Tenant {
	return Tenant{router: c.router, hook: c.hook, name: name}
}
