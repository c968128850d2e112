package archive

import (
	"errors"
	"fmt"

	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Totals counts what is in a backup, or in part of one.
type Totals struct {
	Tenants, Keys uint64
	// Bytes is the size of the keys and values.
	Bytes uint64
}

func (t *Totals) count(part *pb.BackupResponse) {
	if part.GetTenant() != nil {
		t.Tenants++
	}
	t.countRecords(part.GetRecords().GetRecords())
	for _, change := range part.GetChanges().GetChanges() {
		t.countRecords(change.GetRecords())
	}
}

func (t *Totals) countRecords(records []*pb.BackupRecord) {
	for _, record := range records {
		t.Keys++
		t.Bytes += uint64(len(record.GetKey()) + len(record.GetValue()))
	}
}

func totalsAt(end *pb.BackupEnd) Totals {
	return Totals{end.GetTenants(), end.GetKeys(), end.GetBytes()}
}

// grammar checks that the parts of a backup come in the right order, are within the limits, and match
// the totals at the end. A further header begins the backup anew, which is how a backup that goes into
// a pipe starts again.
type grammar struct {
	header *pb.BackupHeader
	tenant string // the tenant that the next records belong to
	totals Totals
	ended  bool
}

func (g *grammar) take(part *pb.BackupResponse) error {
	if g.ended || g.header == nil && part.GetHeader() == nil {
		return errors.New("the header must come first and the end last")
	}
	incremental := g.header.GetBase() != nil
	if incremental && part.GetRecords() != nil || !incremental && (part.GetChanges() != nil || part.GetDigests() != nil) {
		return errors.New("a full backup has records, and an incremental one has changes and digests")
	}
	g.totals.count(part)
	switch part := part.GetPart().(type) {
	case *pb.BackupResponse_Header:
		*g = grammar{header: part.Header}
		return nil
	case *pb.BackupResponse_Tenant:
		name := part.Tenant.GetName()
		if name <= g.tenant {
			return fmt.Errorf("tenant %.64q is out of order", name)
		}
		g.tenant = name
		return operation.CheckTenant(name)
	case *pb.BackupResponse_Records:
		return g.checkRecords(part.Records.GetRecords())
	case *pb.BackupResponse_Changes:
		for _, change := range part.Changes.GetChanges() {
			if err := g.checkRecords(change.GetRecords()); err != nil {
				return err
			}
		}
		return nil
	case *pb.BackupResponse_Digests:
		return g.checkRecords(nil)
	case *pb.BackupResponse_End:
		// An incremental backup's totals can be checked only together with its base.
		if told := totalsAt(part.End); told != g.totals && !incremental {
			return fmt.Errorf("the end counts %+v, but there were %+v", told, g.totals)
		}
		g.ended = true
		return nil
	}
	return errors.New("the part is of no known kind")
}

func (g *grammar) checkRecords(records []*pb.BackupRecord) error {
	if g.tenant == "" {
		return errors.New("records come before any tenant")
	}
	put := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: g.tenant, Restored: true}
	for _, record := range records {
		put.Key, put.Value, put.ExpireTime = record.GetKey(), record.GetValue(), record.GetExpireTime()
		if err := operation.CheckOp(put); err != nil {
			return err
		}
	}
	return nil
}
