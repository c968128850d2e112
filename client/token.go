package client

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// WithTokenFunc is [WithToken] for a token that changes, as it does when it is rotated.
//
// The client calls secret in [Dial], then about once a second, and also when a node has refused the
// token. So it should be cheap, and must return when its context ends. One client makes one call at a
// time. If the first call fails, Dial fails with [ErrDenied]. After a later failure, the last secret stays in use.
//
// When the secret changes, the client moves its streams and watches to the new one, and no call fails.
// It leaves a stream only once its node has taken the new secret.
func WithTokenFunc(secret func(context.Context) (string, error)) Option {
	return Option{func(c *dialConfig) { c.credentials.Token, c.askToken = "", secret }}
}

// WithTokenFile is [WithTokenFunc] for a secret in a file, such as a mounted Kubernetes secret. While
// the file is missing or empty, its last contents hold.
func WithTokenFile(path string) Option { return WithTokenFunc(rpc.TokenFile(path)) }

func tokenError(cause error) error {
	return &Error{Index: -1, kind: ErrDenied, cause: cause, message: "there is no token to send: " + cause.Error()}
}
