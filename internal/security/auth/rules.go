package auth

import (
	"net/http"
	"path"
	"strings"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// serviceRanks gives the lowest rank that may call each service. Only nodes may call a service
// that is not listed.
var serviceRanks = map[string]rank{
	healthpb.Health_ServiceDesc.ServiceName:               rankAnyone,
	reflectionpb.ServerReflection_ServiceDesc.ServiceName: rankTenant,
	"grpc.reflection.v1alpha.ServerReflection":            rankTenant,
	pb.KV_ServiceDesc.ServiceName:                         rankTenant,
	pb.Routing_ServiceDesc.ServiceName:                    rankTenant,
	pb.Admin_ServiceDesc.ServiceName:                      rankAdmin,
}

// monitorMethods are the Admin methods that a monitor may call. They change nothing, cost little and show no values.
var monitorMethods = map[string]bool{
	pb.Admin_Status_FullMethodName:         true,
	pb.Admin_ListPartitions_FullMethodName: true,
	pb.Admin_Hot_FullMethodName:            true,
	pb.Admin_Slow_FullMethodName:           true,
	pb.Admin_Events_FullMethodName:         true,
	pb.Admin_Explain_FullMethodName:        true,
	pb.Admin_HeatMap_FullMethodName:        true,
	pb.Admin_ListSettings_FullMethodName:   true,
	pb.Admin_ListTenants_FullMethodName:    true,
	pb.Admin_TenantUsage_FullMethodName:    true,
	pb.Admin_ListLimits_FullMethodName:     true,
}

// rankForMethod returns the lowest rank that may call a method, which is named /SERVICE/METHOD.
func rankForMethod(method string) rank {
	service, _, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/")
	least, listed := serviceRanks[service]
	switch {
	case !listed:
		return rankNode
	case least == rankAdmin && monitorMethods[method]:
		return rankMonitor
	}
	return least
}

// rankForRequest returns the lowest rank that may make an HTTP request. Any page that it does not
// name, such as Go's profiles, needs an admin.
func rankForRequest(r *http.Request) rank {
	switch page := r.URL.Path; {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return rankAdmin
	case page != path.Clean(page) || r.URL.RawPath != "": // the mux may route such a path to another page
		return rankAdmin
	case isProbe(page):
		return rankAnyone
	case page == "/", strings.HasPrefix(page, "/static/"): // the dashboard's static files, which prompt the user for a token
		return rankAnyone
	case page == "/metrics", strings.HasPrefix(page, "/api/"):
		return rankMonitor
	}
	return rankAdmin
}

// checkRank returns an error that says which credentials are needed, unless the grant has the rank.
func (g *Grant) checkRank(least rank, what string) error {
	switch {
	case g.rank >= least:
		return nil
	case least == rankNode:
		return deniedf("%s is for the cluster's own nodes", what)
	case least == rankMonitor:
		return deniedf("%s needs a monitor's or an admin's token, which %q is not", what, g.name)
	}
	return deniedf("%s needs an admin's token or certificate, which %q is not", what, g.name)
}
