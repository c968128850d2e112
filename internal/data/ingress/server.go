// Package ingress is a node's gRPC server, with a bound on what callers can make it hold.
//
// A call is authenticated by its headers, before its request is read. A request is refused
// by its declared size before it is buffered, and by the number of its elements before it is
// decoded. Open calls, requests, and replies that the caller has not read yet all count
// against a budget, for each connection and for the node.
//
// Fairness between tenants is not decided here, but in package admission.
package ingress

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// maxHeaderBytes bounds the metadata of a call, which is kept for as long as the call lasts.
const maxHeaderBytes = 16 << 10

// Guard decides who may call what.
type Guard interface {
	// Credentials secure each connection.
	Credentials() credentials.TransportCredentials
	// Admit returns the context for a call, or the error that refuses it.
	Admit(ctx context.Context, method string) (context.Context, error)
	// Stream runs the handler of a stream that was admitted.
	Stream(server any, stream grpc.ServerStream, handle grpc.StreamHandler) error
}

// Server is a gRPC server whose services are all behind the guard and the budgets.
type Server struct {
	*grpc.Server
	guard   Guard
	budgets *budgets
}

// NewServer returns a server whose budgets are shares of a node's memory.
func NewServer(guard Guard, memoryBytes int64) *Server {
	budgets := newBudgets(memoryBytes)
	return &Server{guard: guard, budgets: budgets, Server: grpc.NewServer(append(rpc.ServerOptions(),
		grpc.Creds(accountant{guard.Credentials(), budgets}),
		grpc.MaxConcurrentStreams(uint32(connectionShare(budgets[dataClass].meters[calls].limit))),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.WaitForHandlers(true),
	)...)}
}

// RegisterService implements grpc.ServiceRegistrar. The work is done in the handlers and not
// in interceptors, because gRPC decodes a unary request before it calls an interceptor.
func (s *Server) RegisterService(service *grpc.ServiceDesc, impl any) {
	desc := *service
	desc.Methods, desc.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	for i, unary := range desc.Methods {
		desc.Methods[i].Handler = s.unaryHandler(newMethod(desc.ServiceName, unary.MethodName), unary.Handler)
	}
	for i, stream := range desc.Streams {
		desc.Streams[i].Handler = s.streamHandler(newMethod(desc.ServiceName, stream.StreamName), stream.Handler)
	}
	s.Server.RegisterService(&desc, impl)
}
