//go:build system

package e2e

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/health/grpc_health_v1" // for its descriptors
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	_ "google.golang.org/grpc/reflection/grpc_reflection_v1alpha" // likewise
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc"
)

// servedMethods asks a node for all that it serves, so that no new call is left out.
func (c locked) servedMethods() []protoreflect.MethodDescriptor {
	c.t.Helper()
	stream, err := reflectionpb.NewServerReflectionClient(c.connect(c.nodes[0], c.holding(c.folder.Admin()))).ServerReflectionInfo(c.ctx())
	c.check(err)
	c.check(stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
	listed, err := stream.Recv()
	c.check(err)
	var methods []protoreflect.MethodDescriptor
	for _, service := range listed.GetListServicesResponse().GetService() {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName()))
		c.check(err)
		own := found.(protoreflect.ServiceDescriptor).Methods()
		for i := range own.Len() {
			methods = append(methods, own.Get(i))
		}
	}
	return methods
}

// callMethod sends one request to a method of any kind, and waits for the first answer.
func (c locked) callMethod(conn *grpc.ClientConn, method protoreflect.MethodDescriptor, request proto.Message) error {
	ctx, cancel := context.WithCancel(c.ctx())
	defer cancel()
	path := "/" + string(method.Parent().FullName()) + "/" + string(method.Name())
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, path)
	c.check(err)
	_ = stream.SendMsg(request) // if it fails, RecvMsg says why
	c.check(stream.CloseSend())
	if err := stream.RecvMsg(new(emptypb.Empty)); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// The callers of a cluster, from the least trusted up.
const (
	byAnyone = iota
	byTenant
	byMonitor
	byAdmin
	byNode
)

// leastCaller is the table of docs/guides/security.md.
func leastCaller(method protoreflect.MethodDescriptor) int {
	looks := strings.Fields("Status ListPartitions Hot Slow Events Explain HeatMap ListSettings ListTenants TenantUsage ListLimits")
	switch service := method.Parent(); {
	case service.FullName() == "grpc.health.v1.Health":
		return byAnyone
	case service.Name() == "ServerReflection", service.FullName() == "heatsink.v1.KV", service.FullName() == "heatsink.v1.Routing":
		return byTenant
	case service.FullName() == "heatsink.v1.Admin" && slices.Contains(looks, string(method.Name())):
		return byMonitor
	case service.FullName() == "heatsink.v1.Admin":
		return byAdmin
	}
	return byNode
}

func everyMethodIsGuarded(t *testing.T, c locked) {
	methods, foreign := c.servedMethods(), createCertificates(t)
	if !slices.ContainsFunc(methods, func(m protoreflect.MethodDescriptor) bool { return m.FullName() == "heatsink.peer.v1.Membership.Join" }) {
		t.Fatalf("Join is not among the %d methods", len(methods))
	}
	adminAndTenant := c.holding(c.folder.Admin())
	adminAndTenant.Token = c.token("walk-tenant", "--write", "default")
	for name, caller := range map[string]struct {
		credentials rpc.Credentials
		is          int
	}{
		"no credentials":                    {c.bearing(""), byAnyone},
		"a wrong token":                     {c.bearing("mistyped"), byAnyone},
		"another CA's admin":                {c.holding(foreign.Admin()), byAnyone},
		"another CA's node":                 {c.holding(foreign.Node(loopback)), byAnyone},
		"a tenant's token":                  {c.bearing(adminAndTenant.Token), byTenant},
		"a tenant's token on a certificate": {adminAndTenant, byTenant},
		"a monitor's token":                 {c.bearing(c.token("walk-monitor", "--monitor", "--write", "default")), byMonitor},
		"an admin's token":                  {c.bearing(c.token("walk-admin", "--admin")), byAdmin},
		"an admin's certificate":            {c.holding(c.folder.Admin()), byAdmin},
	} {
		conn, refusal := c.connect(c.nodes[1], caller.credentials), codes.PermissionDenied
		if caller.is == byAnyone {
			refusal = codes.Unauthenticated
		}
		for _, method := range methods {
			least := leastCaller(method)
			if least == byAdmin && caller.is == byAdmin {
				continue // even an empty request might change the cluster
			}
			err := c.callMethod(conn, method, new(emptypb.Empty))
			code := status.Code(err)
			if caller.is < least && code != refusal || caller.is >= least && (code == codes.PermissionDenied || code == codes.Unauthenticated) {
				t.Errorf("%s with %s gives %v", method.FullName(), name, err)
			}
		}
	}
	_, err := peerpb.NewMembershipClient(c.connect(c.nodes[1], c.holding(c.folder.Node(loopback)))).Identify(c.ctx(), new(peerpb.IdentifyRequest))
	c.check(err)
}

// naming returns a request for a key of a tenant, or nil if the message has no place
// for a tenant, in itself or in one that it holds.
func naming(kind protoreflect.MessageDescriptor, tenant string, depth int) *dynamicpb.Message {
	request, fields := dynamicpb.NewMessage(kind), kind.Fields()
	if field := fields.ByName("tenant"); field != nil && field.Kind() == protoreflect.StringKind {
		request.Set(field, protoreflect.ValueOfString(tenant))
		if key := fields.ByName("key"); key != nil {
			request.Set(key, protoreflect.ValueOfBytes([]byte("state")))
		}
		return request
	}
	for i := 0; i < fields.Len() && depth > 0; i++ {
		if field := fields.Get(i); field.Message() != nil && field.Cardinality() != protoreflect.Repeated {
			if inner := naming(field.Message(), tenant, depth-1); inner != nil {
				request.Set(field, protoreflect.ValueOfMessage(inner))
				return request
			}
		}
	}
	return nil
}

func noCallReachesTheSystemTenant(t *testing.T, c locked) {
	conn, tried := c.connect(c.nodes[0], c.holding(c.folder.Admin())), 0
	for _, method := range c.servedMethods() {
		request := naming(method.Input(), "_system", 1)
		if request == nil || leastCaller(method) == byNode {
			continue
		}
		tried++
		if err := c.callMethod(conn, method, request); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "reserved") {
			t.Errorf("%s on the system tenant gives %v", method.FullName(), err)
		}
	}
	if tried < 15 {
		t.Errorf("only %d methods were found to take a tenant", tried)
	}
	c.refuses(2, "reserved", "token", "create", "records", "--read", "_system")
}
