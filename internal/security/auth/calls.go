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

// Credentials returns the transport credentials of the node's gRPC server.
func (g *Guard) Credentials() credentials.TransportCredentials {
	if g == nil {
		return insecure.NewCredentials()
	}
	return handshaker{g}
}

// Admit checks a call by its headers and its connection alone, and returns a context that carries its
// grant. A unary call that has begun may finish even if the grant is withdrawn meanwhile, because a
// refusal promises that nothing was applied.
func (g *Guard) Admit(ctx context.Context, method string) (context.Context, error) {
	if g == nil {
		return ctx, nil
	}
	caller, _ := peer.FromContext(ctx)
	conn, least := caller.AuthInfo.(connectionInfo), rankForMethod(method)
	grant, err := g.authorize(least, method[1:], presented{
		usesTLS: conn.usesTLS, authorization: metadata.ValueFromIncomingContext(ctx, rpc.AuthorizationHeader), certificate: func() certified { return conn.certificate },
	})
	if err != nil {
		return nil, err
	} else if grant != nil {
		return context.WithValue(ctx, grantKey{}, grant), nil
	}
	protocol := overGRPC
	if least == rankNode {
		protocol = overPeer
	}
	return context.WithValue(ctx, openUseKey{}, g.open.note(caller.Addr.String(), protocol, conn.usesTLS)), nil
}

// openUseKey finds the OpenUse in the context of a call that has no grant.
type openUseKey struct{}

// Stream runs a stream's handler, and ends the stream if its grant is withdrawn. The stream's context must come from Admit.
func (g *Guard) Stream(server any, stream grpc.ServerStream, handle grpc.StreamHandler) error {
	if g == nil {
		return handle(server, stream)
	}
	grant := From(stream.Context())
	if grant == nil {
		defer g.open.hold(stream.Context().Value(openUseKey{}).(*OpenUse))()
		return handle(server, stream)
	}
	ctx, cancel := boundTo(stream.Context(), grant)
	defer cancel()
	err := handle(server, &guardedStream{ServerStream: stream, ctx: ctx, grant: grant})
	switch {
	case grant.ended.Load():
		return grant.why
	case err != nil && grant.lasts.Err() != nil: // the handler may have seen only that its connection was closed
		return errDistrusted
	}
	return err
}

// guardedStream refuses to send or receive once its secret has ended, even if its handler
// ignores the context.
type guardedStream struct {
	grpc.ServerStream
	ctx   context.Context
	grant *Grant
}

func (s *guardedStream) Context() context.Context { return s.ctx }

func (s *guardedStream) RecvMsg(message any) error {
	err := s.ServerStream.RecvMsg(message)
	if s.grant.ended.Load() {
		return s.grant.why
	}
	return err
}

func (s *guardedStream) SendMsg(message any) error {
	if s.grant.ended.Load() {
		return s.grant.why
	}
	s.grant.noteUse()
	if response, ok := message.(*pb.StreamResponse); ok {
		s.grant.trimHints(response.Results)
	}
	return s.ServerStream.SendMsg(message)
}
