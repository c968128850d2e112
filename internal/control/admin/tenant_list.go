package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const usualTenantPage, largestTenantPage = 1000, 10000

// tenantQuery is a request for a page of tenants. Its page token is the last name of the previous
// page.
type tenantQuery interface {
	GetTenant() string
	GetLimit() uint32
	GetPageToken() string
}

func checkQuery(query tenantQuery) error {
	if query.GetLimit() > largestTenantPage {
		return invalid("limit is %d; it must be at most %d", query.GetLimit(), largestTenantPage)
	}
	if query.GetTenant() == "" {
		return nil
	}
	_, err := tenantOf(query.GetTenant())
	return err
}

// pageOf sorts the names, which may repeat, and returns those that a query asks for.
func pageOf(names []keyspace.Tenant, query tenantQuery) (page []keyspace.Tenant, next string) {
	page = slices.DeleteFunc(names, func(name keyspace.Tenant) bool {
		return string(name) <= query.GetPageToken() || query.GetTenant() != "" && string(name) != query.GetTenant()
	})
	slices.Sort(page)
	page = slices.Compact(page)
	if limit := int(cmp.Or(query.GetLimit(), usualTenantPage)); len(page) > limit {
		return page[:limit], string(page[limit-1])
	}
	return page, ""
}

// ListTenants implements pb.AdminServer.
func (s *Server) ListTenants(ctx context.Context, request *pb.ListTenantsRequest) (*pb.ListTenantsResponse, error) {
	if err := checkQuery(request); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.ListTenants, func(c *controller.Controller) (*pb.ListTenantsResponse, error) {
		used, err := c.Usage.Read(ctx)
		if err != nil {
			return nil, err
		}
		o, err := c.Overview(ctx)
		if err != nil {
			return nil, err
		}
		page, next := pageOf(existingTenants(o, used), request)
		response := &pb.ListTenantsResponse{NextPageToken: next, Incomplete: !used.Complete}
		for _, name := range page {
			response.Tenants = append(response.Tenants, describeTenant(o, name, used.Sizes[name]))
		}
		return response, nil
	})
}

// existingTenants lists the tenants, including those whose first keys are in no size estimate yet.
func existingTenants(o *controller.Overview, used controller.Usage) []keyspace.Tenant {
	names := slices.AppendSeq(slicex.Texts[keyspace.Tenant](o.State.GetTenancy().GetProtected()), maps.Keys(used.Sizes))
	for name, account := range used.Accounts {
		if !account.Written.IsZero() && name != usage.Others {
			names = append(names, name)
		}
	}
	for _, t := range o.Tenancies {
		names = append(names, t.Tenant)
	}
	for _, p := range o.Partitions {
		for _, span := range p.Spans {
			if name := span.Start.Tenant(); span.Start == keyspace.TenantRange(name).Start && o.HashOf(name) != nil {
				names = append(names, name)
			}
		}
	}
	return names
}

func describeTenant(o *controller.Overview, name keyspace.Tenant, size usage.Size) *pb.TenantStatus {
	load := o.Load.Tenant(string(name))
	tenancy, _ := o.TenancyOf(name)
	described := &pb.TenantStatus{
		Name: string(name), Bytes: uint64(size.Bytes), Keys: uint64(size.Keys), Partitions: uint32(len(o.PartitionsOf(name))),
		ReadsPerS: load.Reads, WritesPerS: load.Writes, Isolated: tenantRemedy(o, name) != "", Pin: metastore.PinProto(tenancy.Pin), Nodes: slicex.Numbers[uint64](tenancy.Nodes),
		Protected: purge.ProtectedIn(o.State).Covers(name),
	}
	if span := o.HashOf(name); span != nil {
		described.Lanes, described.ShardBy = uint32(span.Lanes), []byte(span.ShardBy)
	}
	return described
}

func tenantRemedy(o *controller.Overview, name keyspace.Tenant) placement.Action {
	if tenancy, listed := o.TenancyOf(name); listed && tenancy.Isolated() {
		return placement.Isolate
	}
	return ""
}

// TenantUsage implements pb.AdminServer.
func (s *Server) TenantUsage(ctx context.Context, request *pb.TenantUsageRequest) (*pb.TenantUsageResponse, error) {
	if err := checkQuery(request); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.TenantUsage, func(c *controller.Controller) (*pb.TenantUsageResponse, error) {
		used, err := c.Usage.Read(ctx)
		if err != nil {
			return nil, err
		}
		page, next := pageOf(slices.AppendSeq(slices.Collect(maps.Keys(used.Accounts)), maps.Keys(used.Sizes)), request)
		response := &pb.TenantUsageResponse{NextPageToken: next, Incomplete: !used.Complete, Time: timestamppb.New(used.At)}
		for _, name := range page {
			a, size := used.Accounts[name], used.Sizes[name]
			response.Tenants = append(response.Tenants, &pb.TenantUsage{
				Tenant: string(name), Reads: a.Reads, Writes: a.Writes, ReadBytes: a.ReadBytes, WriteBytes: a.WriteBytes, Refused: a.Refused,
				ByteHours: a.ByteHours, StoredBytes: uint64(size.Bytes), Keys: uint64(size.Keys), Since: timestamppb.New(cmp.Or(a.Opened, used.At)),
			})
		}
		return response, nil
	})
}
