package admin

import (
	"context"
	"slices"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// ListPartitions implements pb.AdminServer.
func (s *Server) ListPartitions(ctx context.Context, request *pb.ListPartitionsRequest) (*pb.ListPartitionsResponse, error) {
	return askOverview(ctx, s.forwarder, request, pb.AdminClient.ListPartitions, func(_ *controller.Controller, o *controller.Overview) (*pb.ListPartitionsResponse, error) {
		describe := func(p placement.Partition) *pb.PartitionStatus { return describePartition(o, p) }
		return &pb.ListPartitionsResponse{Partitions: slicex.Map(slicex.Filter(o.Partitions, holdsUserData), describe)}, nil
	})
}

func holdsUserData(p placement.Partition) bool { return p.ID != keyspace.SystemPartition }

func describePartition(o *controller.Overview, p placement.Partition) *pb.PartitionStatus {
	load, report := o.Load.Partition(p.ID), o.LeaderReports[p.ID]
	described := &pb.PartitionStatus{
		Id: uint64(p.ID), Start: bound(p.Range.Start), End: bound(p.Range.End), Epoch: uint64(p.Epoch),
		ReadsPerS: load.Reads, WritesPerS: load.Writes, Bytes: uint64(p.SizeBytes), Keys: uint64(report.GetKeys()),
	}
	if o.IsLive(p.Leader) {
		described.Leader = uint64(p.Leader)
	}
	// The report may predate a split.
	described.Tenants = slicex.Filter(report.GetTenants(), func(tenant string) bool { return keyspace.TenantRange(keyspace.Tenant(tenant)).Overlaps(p.Range) })
	for _, replica := range p.Replicas {
		if replica.Learner {
			described.Learners = append(described.Learners, uint64(replica.Node))
		} else {
			described.Replicas = append(described.Replicas, uint64(replica.Node))
		}
	}
	slices.Sort(described.Replicas)
	described.Spans = slicex.Map(p.Spans, func(span keyspace.Span) *pb.SpanStatus { return describeSpan(&span) })
	for _, salt := range p.Salts {
		if status := describeSalt(&salt); status != nil {
			described.Salts = append(described.Salts, status)
		}
	}
	return described
}

func bound(address keyspace.Address) *pb.Bound {
	tenant, lane, key := address.Decode()
	return &pb.Bound{Tenant: string(tenant), Lane: uint32(lane), Key: key, Text: address.String()}
}
