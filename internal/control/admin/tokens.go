package admin

import (
	"context"
	"crypto/sha256"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// CreateToken implements pb.AdminServer. The node that the client called makes the
// secret and passes on only its hash, which also makes the call safe to repeat.
func (s *Server) CreateToken(ctx context.Context, request *pb.CreateTokenRequest) (*pb.CreateTokenResponse, error) {
	token, err := auth.Tidy(request.GetToken())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	// Without TLS anyone could create a token now, and use it after the cluster has been secured.
	if auth.From(ctx) == nil {
		return nil, status.Error(codes.FailedPrecondition, "this cluster runs without TLS, so it checks no tokens; start its nodes with the certificates of `kvctl cert create`")
	}
	secret, hash := "", request.GetSecretSha256()
	if !s.forwarder.fromMember(ctx) || len(hash) != sha256.Size {
		secret, hash = auth.NewSecret()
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
