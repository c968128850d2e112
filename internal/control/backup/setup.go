package backup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// tenantsIn returns the tenants that have a pin, limits or protection.
func tenantsIn(state *peerpb.ClusterState) []*pb.BackupTenant {
	tenants := map[string]*pb.BackupTenant{}
	named := func(name string) *pb.BackupTenant {
		tenants[name] = cmp.Or(tenants[name], &pb.BackupTenant{Name: name})
		return tenants[name]
	}
	for _, placed := range state.GetTenancy().GetTenants() {
		if placed.GetPin() != pb.TenantPin_TENANT_PIN_UNSPECIFIED {
			named(placed.GetName()).Pin = placed.GetPin()
		}
	}
	for _, name := range state.GetTenancy().GetProtected() {
		named(name).Protected = true
	}
	for _, limit := range state.GetLimits().GetLimits() {
		tenant, kept := named(limit.GetTenant()), proto.CloneOf(limit)
		kept.Id, kept.StorageFull = 0, false
		tenant.Limits = append(tenant.Limits, kept)
	}
	return slices.Collect(maps.Values(tenants))
}

// tokensIn returns the tokens just as they are stored, so that a restore loses none of their fields.
func tokensIn(state *peerpb.ClusterState) (*pb.BackupTokens, error) {
	tokens := new(pb.BackupTokens)
	for _, stored := range state.GetAccess().GetTokens() {
		record, err := proto.Marshal(stored)
		if err != nil {
			return nil, err
		}
		tokens.Records = append(tokens.Records, record)
	}
	return tokens, nil
}

// beginWriting restores the settings and tokens, if they are due. They come before the keys, because a
// restore that is interrupted finds the cluster empty no longer, and because redact-keys should cover
// the restore's own events.
func (r *restore) beginWriting(ctx context.Context) error {
	if r.writing {
		return nil
	}
	r.writing = true
	header := r.begin.GetHeader()
	if r.begin.GetSetup() == pb.RestoreBegin_SETUP_UNSPECIFIED || len(header.GetSettings())+len(header.GetTokens().GetRecords()) == 0 {
		return nil
	}
	if r.begin.GetSetup() != pb.RestoreBegin_SETUP_ALWAYS {
		if obstacle, err := r.obstacleToSetup(ctx); err != nil {
			return err
		} else if obstacle != "" {
			r.notes = append(r.notes, "settings and tokens stay as they are, since "+obstacle+"; to add the backup's, run the restore again with --setup only")
			return nil
		}
	}
	setup, notes, err := r.Records.RestoreSetup(ctx, header)
	r.setup, r.notes = setup, append(r.notes, notes...)
	return err
}

// obstacleToSetup says why nobody would expect the backup's settings and tokens here. The cluster that
// was backed up has newer ones, and may have revoked a token on purpose.
func (r *restore) obstacleToSetup(ctx context.Context) (string, error) {
	if keyspace.ClusterID(r.begin.GetHeader().GetClusterId()) == r.Cluster {
		return "this is the cluster that was backed up", nil
	}
	tenant, err := r.Records.AnyWithKeys(ctx)
	if err != nil || tenant == "" {
		return "", err
	}
	return fmt.Sprintf("the cluster is in use (tenant %s has keys)", tenant), nil
}

// protectAgain comes last, so that a restore that is interrupted can be run again to replace its keys.
func (r *restore) protectAgain(ctx context.Context) error {
	for _, tenant := range r.toProtect {
		err := r.Records.Protect(ctx, tenant)
		if code := status.Code(err); code == codes.FailedPrecondition || code == codes.InvalidArgument {
			r.notes = append(r.notes, fmt.Sprintf("tenant %s is restored, but not protected: %s", tenant, status.Convert(err).Message()))
		} else if err != nil {
			return err
		}
	}
	return nil
}
