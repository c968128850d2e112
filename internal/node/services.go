package node

import (
	"context"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
)

// services lets a server listen before its services exist. A node must answer
// calls in order to join a cluster, yet most of its parts cannot be built until
// it has joined, and gRPC takes no registrations once it serves. So services are
// declared first, and bound to their implementations later.
type services struct {
	bindings map[string]*atomic.Pointer[binding] // by service name; fixed once the server runs
	// unbound gives the error for a call to a service that is not bound yet.
	unbound func(service string) error
}

type binding struct {
	desc *grpc.ServiceDesc
	impl any
	only string // if set, the one method that is bound
}

func declareServices(server grpc.ServiceRegistrar, unbound func(string) error, descs ...*grpc.ServiceDesc) *services {
	s := &services{bindings: map[string]*atomic.Pointer[binding]{}, unbound: unbound}
	for _, desc := range descs {
		server.RegisterService(s.declare(*desc), nil)
	}
	return s
}

func (s *services) declare(desc grpc.ServiceDesc) *grpc.ServiceDesc {
	bound := new(atomic.Pointer[binding])
	s.bindings[desc.ServiceName] = bound
	desc.Methods, desc.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	for i := range desc.Methods {
		desc.Methods[i].Handler = func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			if b := bound.Load(); b != nil && (b.only == "" || b.only == desc.Methods[i].MethodName) {
				return b.desc.Methods[i].Handler(b.impl, ctx, decode, intercept)
			}
			return nil, s.unbound(desc.ServiceName)
		}
	}
	for i := range desc.Streams {
		desc.Streams[i].Handler = func(_ any, stream grpc.ServerStream) error {
			if b := bound.Load(); b != nil && (b.only == "" || b.only == desc.Streams[i].StreamName) {
				return b.desc.Streams[i].Handler(b.impl, stream)
			}
			return s.unbound(desc.ServiceName)
		}
	}
	return &desc
}

// RegisterService implements grpc.ServiceRegistrar, for declared services. It
// replaces any earlier binding.
func (s *services) RegisterService(desc *grpc.ServiceDesc, impl any) { s.bindOnly(desc, "", impl) }

// bindOnly binds one method of a service or, given none, all of it.
func (s *services) bindOnly(desc *grpc.ServiceDesc, method string, impl any) {
	bound, declared := s.bindings[desc.ServiceName]
	if !declared {
		panic("node: service " + desc.ServiceName + " was not declared")
	}
	bound.Store(&binding{desc: desc, impl: impl, only: method})
}
