package admin

import (
	"cmp"
	"context"
	"crypto/sha256"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// CreateToken implements pb.AdminServer. The node that the client called makes the
// secret and passes on only its hash, which also makes the call safe to repeat.
func (s *Server) CreateToken(ctx context.Context, request *pb.CreateTokenRequest) (*pb.CreateTokenResponse, error) {
	token, err := auth.Tidy(request.GetToken())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	secret, hash, err := newSecret(ctx, s.forwarder, request.GetSecretSha256())
	if err == nil && token.GetLifetime() != nil {
		err = requireVersion(ctx, s, version.TokenLifetimes, "a token that expires")
	}
	if err != nil {
		return nil, err
	}
	passed := &pb.CreateTokenRequest{Token: token, SecretSha256: hash}
	response, err := ask(ctx, s.forwarder, passed, pb.AdminClient.CreateToken, func(c *controller.Controller) (*pb.CreateTokenResponse, error) {
		return c.Tokens.Create(ctx, token, hash)
	})
	if err != nil {
		return nil, err
	}
	response.Secret = secret
	return response, nil
}

// RotateToken implements pb.AdminServer. It makes the secret as CreateToken does.
func (s *Server) RotateToken(ctx context.Context, request *pb.RotateTokenRequest) (*pb.RotateTokenResponse, error) {
	if err := cmp.Or(auth.CheckName(request.GetName()), auth.CheckOverlap(request.GetOverlap()), auth.CheckLifetime(request.GetLifetime())); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	secret, hash, err := newSecret(ctx, s.forwarder, request.GetSecretSha256())
	if err == nil {
		err = requireVersion(ctx, s, version.TokenLifetimes, "rotating a token")
	}
	if err != nil {
		return nil, err
	}
	passed := &pb.RotateTokenRequest{
		Name: request.GetName(), Overlap: cmp.Or(request.GetOverlap(), durationpb.New(auth.DefaultOverlap)), Lifetime: request.GetLifetime(), SecretSha256: hash,
	}
	response, err := ask(ctx, s.forwarder, passed, pb.AdminClient.RotateToken, func(c *controller.Controller) (*pb.RotateTokenResponse, error) {
		return c.Tokens.Rotate(ctx, passed.GetName(), hash, passed.GetOverlap().AsDuration(), passed.GetLifetime())
	})
	if err != nil {
		return nil, err
	}
	response.Secret = secret
	return response, nil
}

// newSecret returns a new secret and its hash or, to a member that has made the secret, only the hash
// that it passes on. It refuses a caller that was not checked. Such a caller could otherwise keep a
// way in for after the cluster has been locked, and the secret might travel without TLS.
func newSecret(ctx context.Context, f forwarder, passedHash []byte) (secret string, hash []byte, err error) {
	switch fromMember := f.fromMember(ctx); {
	case auth.From(ctx) == nil && fromMember:
		return "", nil, status.Error(codes.FailedPrecondition, "the node that was called talks to other nodes without TLS; restart every node with --tls-mode prefer first")
	case auth.From(ctx) == nil:
		return "", nil, status.Error(codes.FailedPrecondition, "this call came without TLS or without credentials, and only an admin gets a token's secret; "+
			"start the nodes with the certificates of `kvctl cert create`, and call with the admin's")
	case fromMember && len(passedHash) == sha256.Size:
		return "", passedHash, nil
	}
	secret, hash = auth.NewSecret()
	return secret, hash, nil
}

// ListTokens implements pb.AdminServer.
func (s *Server) ListTokens(ctx context.Context, request *pb.ListTokensRequest) (*pb.ListTokensResponse, error) {
	return ask(ctx, s.forwarder, request, pb.AdminClient.ListTokens, func(c *controller.Controller) (*pb.ListTokensResponse, error) {
		return &pb.ListTokensResponse{Tokens: c.Tokens.List()}, nil
	})
}

// RevokeToken implements pb.AdminServer.
func (s *Server) RevokeToken(ctx context.Context, request *pb.RevokeTokenRequest) (*pb.RevokeTokenResponse, error) {
	if err := auth.CheckName(request.GetName()); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.RevokeToken, func(c *controller.Controller) (*pb.RevokeTokenResponse, error) {
		return c.Tokens.Revoke(ctx, request.GetName())
	})
}
