package auth

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

var (
	errNoCredentials = unauthenticated("this cluster needs a token or an admin's certificate, and the call had neither")
	errNotBearer     = unauthenticated(`authorization must be given once, as "Bearer " and the token`)
	errUnknownToken  = unauthenticated("the token is not one of this cluster's, or has been revoked or replaced")
	errRevoked       = unauthenticated("the token was revoked or replaced while the stream was open")
	errExpired       = unauthenticated("the token has expired; an admin can give it a new secret with `kvctl token rotate`")
	errReplaced      = unauthenticated("the token has been rotated, and the overlap in which this secret still worked is over")
	errDistrusted    = status.Error(codes.Unavailable, "the client's certificate is no longer trusted")
	errNoTokensYet   = status.Error(codes.Unavailable, "the node is not part of a cluster yet, so it knows no tokens; `kvctl init` needs the admin's certificate")
)

// ErrInTheClear refuses a token that has arrived without TLS.
var ErrInTheClear = unauthenticated("the token was sent without TLS, so others may have read it; use TLS, and rotate the token")

func unauthenticated(message string) error {
	return rpc.Failure{Code: codes.Unauthenticated, Reason: "UNAUTHENTICATED", Message: message}.Err()
}

func deniedf(format string, args ...any) error {
	return rpc.Failure{Code: codes.PermissionDenied, Reason: "PERMISSION_DENIED", Message: fmt.Sprintf(format, args...)}.Err()
}
