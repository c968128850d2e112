package traffic

import (
	"fmt"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Each name is a prefix of the next, which a wrong address encoding would confuse.
const (
	// laneTenant has all stripes, and all spans that heat causes. They get partitions of
	// their own, and twice as many of those would make a run heavier and test nothing more.
	laneTenant   = "chaos"
	plainTenant  = "chaos-b"
	hashedTenant = "chaos-b2"
	hashedLanes  = 3
)

var tenants = []string{laneTenant, plainTenant, hashedTenant}

// plainCaller is the name that plain gRPC calls give themselves.
const plainCaller = "chaos-grpc"

func clientName(id history.ClientID) string { return fmt.Sprintf("chaos-%d", id) }

// HashedTenant must be created before the traffic runs.
func HashedTenant() *pb.CreateTenantRequest {
	return &pb.CreateTenantRequest{Tenant: hashedTenant, Layout: pb.CreateTenantRequest_LAYOUT_HASH, Lanes: hashedLanes}
}

// AnyTenant returns one of the tenants that have traffic.
func (t *Traffic) AnyTenant() string { return pick(t.random, tenants) }

// StandingLimit returns a limit for the whole run, so that some writes are always throttled. It
// applies to one caller only, so the others can still read everything back.
func StandingLimit() *pb.Limit {
	return &pb.Limit{Tenant: plainTenant, Caller: plainCaller, OpsPerS: 1}
}

// AnyLimit returns a random limit that is well below the rate of some of the traffic.
func (t *Traffic) AnyLimit() *pb.Limit {
	tenant := pick(t.random, []string{plainTenant, hashedTenant})
	return pick(t.random, []*pb.Limit{
		{Tenant: tenant, OpsPerS: 5},
		{Tenant: tenant, BytesPerS: 500},
		{Tenant: tenant, StorageBytes: 1},
		{Tenant: tenant, Caller: clientName(history.ClientID(1 + t.random.IntN(Clients))), OpsPerS: 1},
		{Tenant: laneTenant, Prefix: []byte("counter/"), OpsPerS: 5},
		{Tenant: laneTenant, Prefix: []byte("register/"), OpsPerS: 5},
	})
}
