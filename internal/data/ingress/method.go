package ingress

import (
	"fmt"
	"strings"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/rpc"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// class is a group of methods with a budget of their own. However busy clients keep a node,
// its peers, its operator and its health probes still get in.
type class int

const (
	dataClass class = iota
	// Watches last, so they are kept apart from the calls that come and go.
	watchClass
	adminClass
	peerClass
	// Anyone may call the health service. Watches last, so they are kept apart from probes.
	probeClass
	healthWatchClass
	classes
)

// classOf takes a name of the form /SERVICE/METHOD.
func classOf(method string) class {
	switch {
	case method == pb.KV_Watch_FullMethodName:
		return watchClass
	case method == healthpb.Health_Watch_FullMethodName:
		return healthWatchClass
	case strings.HasPrefix(method, "/grpc.health."):
		return probeClass
	case strings.HasPrefix(method, "/heatsink.peer."):
		return peerClass
	case strings.HasPrefix(method, "/heatsink.v1.Admin/"):
		return adminClass
	}
	return dataClass
}

// requestLimits bound one request message.
type requestLimits struct{ bytes, elements int }

var limitsOfClass = [classes]requestLimits{
	dataClass:        {operation.MaxMessageBytes, 4 * operation.MaxStreamOps},
	watchClass:       {operation.MaxValueBytes, 1 << 10},
	adminClass:       {rpc.MaxReceiveBytes, 1 << 17},
	peerClass:        {rpc.MaxReceiveBytes, 1 << 20},
	probeClass:       {1 << 10, 1 << 10},
	healthWatchClass: {1 << 10, 1 << 10},
}

// readOnly has the unary methods that change nothing and may have a large reply.
var readOnly = map[string]bool{
	pb.KV_Get_FullMethodName:               true,
	pb.KV_Scan_FullMethodName:              true,
	pb.Routing_Map_FullMethodName:          true,
	pb.Admin_Status_FullMethodName:         true,
	pb.Admin_ListPartitions_FullMethodName: true,
	pb.Admin_Hot_FullMethodName:            true,
	pb.Admin_Slow_FullMethodName:           true,
	pb.Admin_Explain_FullMethodName:        true,
	pb.Admin_HeatMap_FullMethodName:        true,
	pb.Admin_ListTenants_FullMethodName:    true,
	pb.Admin_TenantUsage_FullMethodName:    true,
	pb.Admin_ListLimits_FullMethodName:     true,
	pb.Admin_ListTokens_FullMethodName:     true,
}

// method is what the server knows of a method before any call is made.
type method struct {
	name     string
	class    class
	maxBytes int
	counter  *elementCounter
	// manyRequests is set if the caller sends a stream of requests.
	manyRequests bool
	readOnly     bool
}

func newMethod(service, name string) *method {
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + name))
	if err != nil {
		panic(fmt.Sprintf("ingress: method %s of %s has no descriptor: %v", name, service, err))
	}
	desc, full := found.(protoreflect.MethodDescriptor), "/"+service+"/"+name
	limits := limitsOfClass[classOf(full)]
	return &method{
		name: full, class: classOf(full), maxBytes: limits.bytes, counter: newElementCounter(desc.Input(), limits.elements),
		manyRequests: desc.IsStreamingClient(), readOnly: readOnly[full],
	}
}
