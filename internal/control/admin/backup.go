package admin

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Backup runs on the node that was called, so it needs no controller.
func (s *Server) Backup(request *pb.BackupRequest, stream pb.Admin_BackupServer) error {
	if err := s.forwarder.checkCluster(stream.Context()); err != nil {
		return err
	}
	if request.GetOnly() != "" {
		return s.backups.Backup(stream.Context(), request, stream.Send)
	}
	recorder := &backupRecorder{records: s.records, stream: stream}
	defer recorder.storing.Wait()
	return s.backups.Backup(stream.Context(), request, recorder.send)
}

// Restore runs on the node that was called. It needs the controller only for settings and tokens.
func (s *Server) Restore(stream pb.Admin_RestoreServer) error {
	if err := s.forwarder.checkCluster(stream.Context()); err != nil {
		return err
	}
	return s.backups.Restore(stream)
}

// backedUpRecords implements backup.Records.
type backedUpRecords struct{ server *Server }

// State reads the stored state, and falls back on this node's own copy while the system partition
// is down.
func (b backedUpRecords) State(ctx context.Context) *peerpb.ClusterState {
	ctx, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	state, _, err := b.server.records.State(ctx)
	if err != nil {
		return b.server.config.Agent.State()
	}
	return state
}

// Protected implements backup.Records.
func (b backedUpRecords) Protected(ctx context.Context) purge.Protected {
	return purge.Guard{Records: b.server.records, Local: b.server.config.Agent.State}.Protected(ctx)
}

// Protect implements backup.Records.
func (b backedUpRecords) Protect(ctx context.Context, tenant keyspace.Tenant) error {
	_, err := b.server.ProtectTenant(ctx, &pb.ProtectTenantRequest{Tenant: string(tenant)})
	return err
}

// Record implements backup.Records.
func (b backedUpRecords) Record(ctx context.Context, event metastore.Event) {
	b.server.events.record(ctx, event)
}

// RequireKnown implements backup.Records.
func (b backedUpRecords) RequireKnown(ctx context.Context, tenant keyspace.Tenant) error {
	return requireKnown(ctx, b.server, tenant)
}

// RestoreSettings returns a note, not an error, for a setting that the cluster has no room for, so
// that the keys are restored all the same.
func (b backedUpRecords) RestoreSettings(ctx context.Context, tenant *pb.BackupTenant) (notes []string, err error) {
	errs := []error{b.restoreIsolation(ctx, tenant)}
	for _, limit := range tenant.GetLimits() {
		errs = append(errs, b.restoreLimit(ctx, tenant.GetName(), limit))
	}
	for _, err := range errs {
		if status.Code(err) == codes.FailedPrecondition {
			notes = append(notes, fmt.Sprintf("a setting of tenant %s was not restored: %s", tenant.GetName(), status.Convert(err).Message()))
		} else if err != nil {
			return notes, err
		}
	}
	return notes, nil
}

// restoreIsolation pins a tenant as isolated or shared. A tenant that is already pinned that way stays
// on its nodes.
func (b backedUpRecords) restoreIsolation(ctx context.Context, tenant *pb.BackupTenant) error {
	for _, placed := range b.server.config.Agent.State().GetTenancy().GetTenants() {
		if placed.GetName() == tenant.GetName() && placed.GetPin() == tenant.GetPin() {
			return nil
		}
	}
	switch tenant.GetPin() {
	case pb.TenantPin_TENANT_PIN_ISOLATED:
		return b.server.IsolateTenant(&pb.IsolateTenantRequest{Tenant: tenant.GetName()}, ignoredProgress{ctx: ctx})
	case pb.TenantPin_TENANT_PIN_SHARED:
		return b.server.RejoinTenant(&pb.RejoinTenantRequest{Tenant: tenant.GetName()}, ignoredProgress{ctx: ctx})
	default:
		return nil
	}
}

func (b backedUpRecords) restoreLimit(ctx context.Context, tenant string, limit *pb.Limit) error {
	request := &pb.SetLimitRequest{Limit: proto.CloneOf(limit)}
	request.Limit.Tenant = tenant
	if limit.GetExpireTime() != nil {
		left := time.Until(limit.GetExpireTime().AsTime())
		if left < time.Millisecond {
			return nil
		}
		request.Duration = durationpb.New(min(left, longestLimit))
	}
	_, err := b.server.SetLimit(ctx, request)
	return err
}

// ignoredProgress is the stream of a command that this node gives itself. Commands use no other methods than these.
type ignoredProgress struct {
	grpc.ServerStream
	ctx context.Context
}

func (p ignoredProgress) Context() context.Context { return p.ctx }
func (ignoredProgress) Send(*pb.Progress) error    { return nil }
