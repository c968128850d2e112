package auth

import (
	"net/http"
	"path"
	"strings"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// serviceRanks gives the least rank for a service's methods. A service that is not
// here is for nodes alone.
var serviceRanks = map[string]rank{
	healthpb.Health_ServiceDesc.ServiceName:               rankAnyone,
	reflectionpb.ServerReflection_ServiceDesc.ServiceName: rankTenant,
	"grpc.reflection.v1alpha.ServerReflection":            rankTenant,
	pb.KV_ServiceDesc.ServiceName:                         rankTenant,
	pb.Routing_ServiceDesc.ServiceName:                    rankTenant,
	pb.Admin_ServiceDesc.ServiceName:                      rankAdmin,
}

// monitorMethods change nothing, cost little and show no values.
var monitorMethods = map[string]bool{
	pb.Admin_Status_FullMethodName:         true,
	pb.Admin_ListPartitions_FullMethodName: true,
	pb.Admin_Hot_FullMethodName:            true,
	pb.Admin_Events_FullMethodName:         true,
	pb.Admin_Explain_FullMethodName:        true,
	pb.Admin_HeatMap_FullMethodName:        true,
	pb.Admin_ListSettings_FullMethodName:   true,
	pb.Admin_ListTenants_FullMethodName:    true,
	pb.Admin_TenantUsage_FullMethodName:    true,
	pb.Admin_ListLimits_FullMethodName:     true,
}

// rankForMethod takes a name of the form /SERVICE/METHOD.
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

// rankForRequest leaves to admins all that it does not name, Go's profiles included.
func rankForRequest(r *http.Request) rank {
	switch page := r.URL.Path; {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return rankAdmin
	case page != path.Clean(page) || r.URL.RawPath != "": // the mux may read such a path otherwise
		return rankAdmin
	case isProbe(page):
		return rankAnyone
	case page == "/", strings.HasPrefix(page, "/static/"): // the dashboard's own files, which ask for a token
		return rankAnyone
	case page == "/metrics", strings.HasPrefix(page, "/api/"):
		return rankMonitor
	}
	return rankAdmin
}

// reaches returns an error that says what is lacking, unless the grant has the rank.
func (g *Grant) reaches(least rank, what string) error {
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
