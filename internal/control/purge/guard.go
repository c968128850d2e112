package purge

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// readTimeout outlasts an election in the system partition.
const readTimeout = 2 * time.Second

// Protected is the tenants that an operator has protected, in order.
type Protected []string

// ProtectedIn returns the tenants that a state protects.
func ProtectedIn(state *peerpb.ClusterState) Protected { return state.GetTenancy().GetProtected() }

// Covers reports whether a tenant is protected, or is a numbered tenant of one that is.
func (p Protected) Covers(tenant keyspace.Tenant) bool {
	owner, _ := tenant.Owner()
	_, found := slices.BinarySearch(p, string(owner))
	return found
}

// Check returns a ProtectedError for the first of the tenants that is covered.
func (p Protected) Check(tenants ...keyspace.Tenant) error {
	if at := slices.IndexFunc(tenants, p.Covers); at >= 0 {
		owner, _ := tenants[at].Owner()
		return ProtectedError(owner)
	}
	return nil
}

// ProtectedError refuses to erase the tenant that it names.
type ProtectedError keyspace.Tenant

func (e ProtectedError) Error() string {
	return fmt.Sprintf("tenant %[1]s is protected, so its keys cannot all be deleted; an operator can lift that with `kvctl tenant unprotect %[1]s`", string(e))
}

// GRPCStatus makes the error a FAILED_PRECONDITION.
func (e ProtectedError) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, e.Error())
}

// Guard finds out which tenants are protected, on any node.
type Guard struct {
	Records metastore.Records
	// Local returns the node's own copy of the cluster state.
	Local func() *peerpb.ClusterState
}

// Protected reads the system partition, since a node that has just started, or has lost touch with
// the controller, may have an old copy of the state. It goes by that copy only if the partition is down.
func (g Guard) Protected(ctx context.Context) Protected {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	state, _, err := g.Records.State(ctx)
	if err != nil {
		state = g.Local()
	}
	return ProtectedIn(state)
}

// Check is Protected.Check, as of now.
func (g Guard) Check(ctx context.Context, tenant keyspace.Tenant) error {
	return g.Protected(ctx).Check(tenant)
}
