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
	errUnknownToken  = unauthenticated("the token is not one of this cluster's, or has been revoked")
	errRevoked       = unauthenticated("the token was revoked while the stream was open")
	errDistrusted    = status.Error(codes.Unavailable, "the client's certificate is no longer trusted")
	errNoTokensYet   = status.Error(codes.Unavailable, "the node is not part of a cluster yet, so it knows no tokens; `kvctl init` needs the admin's certificate")
)

func unauthenticated(message string) error {
	return rpc.Failure{Code: codes.Unauthenticated, Reason: "UNAUTHENTICATED", Message: message}.Err()
}

func deniedf(format string, args ...any) error {
	return rpc.Failure{Code: codes.PermissionDenied, Reason: "PERMISSION_DENIED", Message: fmt.Sprintf(format, args...)}.Err()
}
