package auth

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Credentials returns what secures the connections of a gRPC server.
func (g *Guard) Credentials() credentials.TransportCredentials {
	if g == nil {
		return insecure.NewCredentials()
	}
	return handshaker{g}
}

// nobody is the grant of a call that needs no credentials.
var nobody = &Grant{lasts: context.Background()}

func (g *Guard) admit(ctx context.Context, method string) (*Grant, error) {
	least := rankForMethod(method)
	if least == rankAnyone {
		return nobody, nil
	}
	caller, _ := peer.FromContext(ctx)
	grant, err := g.identify(metadata.ValueFromIncomingContext(ctx, rpc.AuthorizationHeader), caller.AuthInfo.(visitor).bearer)
	if err != nil {
		return nil, err
	}
	return grant, grant.reaches(least, method[1:])
}

// Admit checks a call by its headers and its connection alone, and returns a context with its
// grant. A unary call that has begun may finish even if the grant is withdrawn, since a refusal
// promises that nothing was applied.
func (g *Guard) Admit(ctx context.Context, method string) (context.Context, error) {
	if g == nil {
		return ctx, nil
	}
	grant, err := g.admit(ctx, method)
	if err != nil {
		return nil, err
	}
	return withGrant(ctx, grant), nil
}

// Stream runs the handler of a stream whose context is from Admit, until the grant is withdrawn.
func (g *Guard) Stream(server any, stream grpc.ServerStream, handle grpc.StreamHandler) error {
	if g == nil {
		return handle(server, stream)
	}
	grant := From(stream.Context())
	ctx, cancel := lasting(stream.Context(), grant)
	defer cancel()
	err := handle(server, &guardedStream{ServerStream: stream, ctx: ctx, grant: grant})
	switch {
	case grant.revoked.Load():
		return errRevoked
	case err != nil && grant.lasts.Err() != nil: // as when its connection is closed first
		return errDistrusted
	}
	return err
}

// guardedStream carries nothing either way once its token is revoked, whether or not
// its handler heeds the context.
type guardedStream struct {
	grpc.ServerStream
	ctx   context.Context
	grant *Grant
}

func (s *guardedStream) Context() context.Context { return s.ctx }

func (s *guardedStream) RecvMsg(message any) error {
	err := s.ServerStream.RecvMsg(message)
	if s.grant.revoked.Load() {
		return errRevoked
	}
	return err
}

func (s *guardedStream) SendMsg(message any) error {
	if s.grant.revoked.Load() {
		return errRevoked
	}
	if response, ok := message.(*pb.StreamResponse); ok {
		s.grant.trimHints(response.Results)
	}
	return s.ServerStream.SendMsg(message)
}
