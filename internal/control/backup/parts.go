package backup

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// described returns the tenants of a range that have settings or spans, in order.
func described(settings []*pb.BackupTenant, spans keyspace.Spans, within keyspace.Range) []*pb.BackupTenant {
	byName := map[keyspace.Tenant]*pb.BackupTenant{}
	for _, tenant := range settings {
		if name := keyspace.Tenant(tenant.GetName()); within.Overlaps(keyspace.TenantRange(name)) {
			byName[name] = tenant
		}
	}
	for _, span := range spans.Within(within) {
		name := span.Start.Tenant()
		tenant := cmp.Or(byName[name], &pb.BackupTenant{Name: string(name)})
		byName[name] = tenant
		start, end := span.Keys()
		next := &pb.BackupSpan{Start: start, End: end, Lanes: uint32(span.Lanes), ShardBy: []byte(span.ShardBy)}
		// A span that was made across several partitions is one piece for each.
		if n := len(tenant.Spans); n > 0 && continues(tenant.Spans[n-1], next) {
			tenant.Spans[n-1].End = end
		} else {
			tenant.Spans = append(tenant.Spans, next)
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *pb.BackupTenant) int { return cmp.Compare(a.GetName(), b.GetName()) })
}

func continues(last, next *pb.BackupSpan) bool {
	return slices.Equal(last.End, next.Start) && last.Lanes == next.Lanes && slices.Equal(last.ShardBy, next.ShardBy)
}

// parts sends the body of a backup. It sends each tenant before its records, and the tenants that have
// no records at their places in the order.
type parts struct {
	send func(*pb.BackupResponse) error
	// waiting are the tenants with settings or spans that are yet to be sent, in order.
	waiting []*pb.BackupTenant
	current keyspace.Tenant
	end     pb.BackupEnd
}

// records sends some of a tenant's records. The caller must go through the tenants in order.
func (p *parts) records(tenant keyspace.Tenant, records []*pb.BackupRecord) error {
	for p.current != tenant {
		next := &pb.BackupTenant{Name: string(tenant)}
		if len(p.waiting) > 0 && p.waiting[0].GetName() <= next.Name {
			next, p.waiting = p.waiting[0], p.waiting[1:]
		}
		if err := p.tenant(next); err != nil {
			return err
		}
	}
	for _, record := range records {
		p.end.Keys++
		p.end.Bytes += uint64(len(record.Key) + len(record.Value))
	}
	return p.send(&pb.BackupResponse{Part: &pb.BackupResponse_Records{Records: &pb.BackupRecords{Records: records}}})
}

func (p *parts) tenant(tenant *pb.BackupTenant) error {
	p.current = keyspace.Tenant(tenant.GetName())
	p.end.Tenants++
	return p.send(&pb.BackupResponse{Part: &pb.BackupResponse_Tenant{Tenant: tenant}})
}

// body sends all tenants of some ranges, with their records.
func (p *parts) body(made *point, settings []*pb.BackupTenant, ranges []keyspace.Range, progressed func()) error {
	for _, within := range ranges {
		p.waiting = append(p.waiting, described(settings, made.spans(), within)...)
		if err := made.read(within, p.records, progressed); err != nil {
			return err
		}
	}
	for _, tenant := range p.waiting {
		if err := p.tenant(tenant); err != nil {
			return err
		}
	}
	return nil
}
