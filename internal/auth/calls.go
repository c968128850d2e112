package auth

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/heatsink-kv/heatsink/internal/wire"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// ServerOptions returns what puts the guard before every call of a gRPC server.
func (g *Guard) ServerOptions() []grpc.ServerOption {
	if g == nil {
		return nil
	}
	return []grpc.ServerOption{grpc.Creds(handshaker{g}), grpc.ChainUnaryInterceptor(g.unary), grpc.ChainStreamInterceptor(g.stream)}
}

// nobody is the grant of a call that needs no credentials.
var nobody = &Grant{lasts: context.Background()}

func (g *Guard) admit(ctx context.Context, method string) (*Grant, error) {
	least := rankForMethod(method)
	if least == rankAnyone {
		return nobody, nil
	}
	caller, _ := peer.FromContext(ctx)
	grant, err := g.identify(metadata.ValueFromIncomingContext(ctx, wire.AuthorizationHeader), caller.AuthInfo.(visitor).bearer)
	if err != nil {
		return nil, err
	}
	return grant, grant.reaches(least, method[1:])
}

// unary lets a call that has begun finish, since a refusal promises that nothing was applied.
func (g *Guard) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	grant, err := g.admit(ctx, info.FullMethod)
	if err != nil {
		return nil, err
	}
	response, err := handle(withGrant(ctx, grant), request)
	if known, ok := response.(*pb.MapResponse); ok && err == nil {
		known.Routes = grant.visible(known.Routes)
	}
	return response, err
}

func (g *Guard) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	grant, err := g.admit(stream.Context(), info.FullMethod)
	if err != nil {
		return err
	}
	ctx, cancel := lasting(stream.Context(), grant)
	defer cancel()
	err = handle(server, &guardedStream{ServerStream: stream, ctx: ctx, grant: grant})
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
