package backup

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Deleting keys takes a partition a raft round of its own, whether for one tenant or for many. So a
// restore holds back a tenant whose keys it must delete, and what follows, and then deletes the keys
// of all those tenants at once. It never deletes those of a tenant that the caller has not sent yet.

const (
	maxHeldTenants = 256
	maxHeldBytes   = 4 << 20
	// heldRecordBytes is about what it takes to hold a record, beyond its encoded size.
	heldRecordBytes = 128
)

// heldTenants are those that a restore has received and not begun to write, in the order of their arrival.
type heldTenants struct {
	tenants []heldTenant
	// toClear names those whose keys must be deleted first.
	toClear []keyspace.Tenant
	bytes   int
}

type heldTenant struct {
	settings *pb.BackupTenant
	spans    keyspace.Spans
	records  []*pb.BackupRecord
}

func (h *heldTenants) addRecords(part *pb.BackupRecords) {
	last := &h.tenants[len(h.tenants)-1]
	last.records = append(last.records, part.GetRecords()...)
	h.bytes += proto.Size(part) + heldRecordBytes*len(part.GetRecords())
}

func (r *restore) beginTenant(ctx context.Context, tenant *pb.BackupTenant) error {
	occupied, err := r.check(ctx, tenant.GetName())
	if err != nil {
		return err
	}
	spans, err := spansOf(tenant)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if err := r.beginWriting(ctx); err != nil {
		return err
	}
	r.held.tenants, r.held.bytes = append(r.held.tenants, heldTenant{settings: tenant, spans: spans}), r.held.bytes+proto.Size(tenant)
	// The remains of deleted and expired keys also keep a span from being created.
	if occupied || r.begin.GetReplace() && len(spans) > 0 {
		r.held.toClear = append(r.held.toClear, keyspace.Tenant(tenant.GetName()))
	}
	return r.releaseIfDue(ctx)
}

func (r *restore) releaseIfDue(ctx context.Context) error {
	if h := r.held; len(h.toClear) > 0 && r.Host.ClearsMany() && len(h.tenants) < maxHeldTenants && h.bytes < maxHeldBytes {
		return nil
	}
	return r.release(ctx)
}

// release deletes the old keys of the tenants that are held, and begins to write their new ones.
func (r *restore) release(ctx context.Context) error {
	held := r.held
	if r.held = (heldTenants{}); len(held.toClear) > 0 {
		if err := r.Records.Protected(ctx).Check(held.toClear...); err != nil { // the restore may have begun long ago
			return err
		}
		if err := (purge.Job{Router: r.Router, Tenant: held.toClear[0], More: held.toClear[1:]}).Run(ctx); err != nil {
			return err
		}
	}
	for _, tenant := range held.tenants {
		if err := r.prepare(ctx, tenant); err != nil {
			return err
		}
		if err := r.loader.load(r.tenant, tenant.records); err != nil {
			return err
		}
	}
	return nil
}

// prepare gives a tenant its spans and settings while it is still empty. A span can be created only
// then, and isolating an empty tenant moves no data.
func (r *restore) prepare(ctx context.Context, tenant heldTenant) error {
	r.tenant = keyspace.Tenant(tenant.settings.GetName())
	if r.tenants.add(r.tenant); tenant.settings.GetProtected() && len(r.toProtect) < maxOccupied {
		r.toProtect = append(r.toProtect, r.tenant)
	}
	if err := r.bucketAll(ctx, tenant.spans); err != nil {
		return err
	}
	notes, err := r.Records.RestoreSettings(ctx, tenant.settings)
	r.notes = append(r.notes, notes...)
	return err
}
