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
	for _, record := range part.GetRecords().GetRecords() {
		t.Keys++
		t.Bytes += uint64(len(record.GetKey()) + len(record.GetValue()))
	}
}

// grammar checks that the parts of a backup come in the right order, are within the limits, and match
// the totals at the end.
type grammar struct {
	header *pb.BackupHeader
	tenant string // the tenant that the next records belong to
	totals Totals
	ended  bool
}

func (g *grammar) take(part *pb.BackupResponse) error {
	if g.ended || (g.header == nil) != (part.GetHeader() != nil) {
		return errors.New("the header must come first and the end last, once each")
	}
	g.totals.count(part)
	switch part := part.GetPart().(type) {
	case *pb.BackupResponse_Header:
		g.header = part.Header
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
	case *pb.BackupResponse_End:
		if told := (Totals{part.End.GetTenants(), part.End.GetKeys(), part.End.GetBytes()}); told != g.totals {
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
	put := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Tenant: g.tenant}
	for _, record := range records {
		put.Key, put.Value, put.ExpireTime = record.GetKey(), record.GetValue(), record.GetExpireTime()
		if err := operation.CheckOp(put); err != nil {
			return err
		}
	}
	return nil
}
