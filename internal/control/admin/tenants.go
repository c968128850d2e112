package admin

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/placement/reason"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const maxShardByBytes = 16

// CreateTenant implements pb.AdminServer.
func (s *Server) CreateTenant(ctx context.Context, request *pb.CreateTenantRequest) (*pb.CreateTenantResponse, error) {
	address, err := addressOf(request.GetTenant(), nil, 0)
	if err = cmp.Or(err, checkLayout(request)); err != nil {
		return nil, err
	}
	if err := requireKnown(ctx, s, address.Tenant()); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.CreateTenant, func(c *controller.Controller) (*pb.CreateTenantResponse, error) {
		if request.GetLayout() != pb.CreateTenantRequest_LAYOUT_HASH {
			return new(pb.CreateTenantResponse), c.Tenants.CheckRangeLayout(ctx, address.Tenant())
		}
		lanes, err := c.Tenants.Hash(ctx, address.Tenant(), int(request.GetLanes()), string(request.GetShardBy()))
		return &pb.CreateTenantResponse{Lanes: uint32(lanes)}, err
	})
}

func checkLayout(request *pb.CreateTenantRequest) error {
	switch request.GetLayout() {
	case pb.CreateTenantRequest_LAYOUT_UNSPECIFIED, pb.CreateTenantRequest_LAYOUT_RANGE:
		if len(request.GetShardBy()) > 0 || request.GetLanes() > 0 {
			return invalid("shard_by and lanes are for the hash layout only")
		}
		return nil
	case pb.CreateTenantRequest_LAYOUT_HASH:
		if size := len(request.GetShardBy()); size > maxShardByBytes {
			return invalid("shard_by is %d bytes; it must be at most %d", size, maxShardByBytes)
		}
		return checkCount("lanes", request.GetLanes(), keyspace.MaxLanes)
	}
	return invalid("layout is %d; it must be range or hash", request.GetLayout())
}

// IsolateTenant implements pb.AdminServer.
func (s *Server) IsolateTenant(request *pb.IsolateTenantRequest, stream progressStream) error {
	tenant, err := tenantOf(request.GetTenant())
	if err != nil {
		return err
	}
	nodes := slicex.Numbers[keyspace.NodeID](slices.Compact(slices.Sorted(slices.Values(request.GetNodes()))))
	if slices.Contains(nodes, 0) {
		return checkID("node", 0)
	}
	if len(nodes) > 0 && len(nodes) < placement.MinReplicas {
		return invalid("nodes names only %s; a tenant's replicas need %d", reason.NodeList(nodes), s.config.Agent.Settings().Replicas)
	}
	if err := requireKnown(stream.Context(), s, tenant); err != nil {
		return err
	}
	return command(s.forwarder, request, stream, pb.AdminClient.IsolateTenant, func(c *controller.Controller, send func(*pb.Progress)) error {
		return c.Tenants.Isolate(stream.Context(), tenant, nodes, send)
	})
}

// RejoinTenant implements pb.AdminServer.
func (s *Server) RejoinTenant(request *pb.RejoinTenantRequest, stream progressStream) error {
	tenant, err := tenantOf(request.GetTenant())
	if err != nil {
		return err
	}
	if err := requireKnown(stream.Context(), s, tenant); err != nil {
		return err
	}
	return command(s.forwarder, request, stream, pb.AdminClient.RejoinTenant, func(c *controller.Controller, send func(*pb.Progress)) error {
		return c.Tenants.Rejoin(stream.Context(), tenant, request.GetAutomatic(), send)
	})
}

// DeleteTenant implements pb.AdminServer.
func (s *Server) DeleteTenant(request *pb.DeleteTenantRequest, stream progressStream) error {
	tenant, err := tenantOf(request.GetTenant())
	if err != nil {
		return err
	}
	if err := requireKnown(stream.Context(), s, tenant); err != nil {
		return err
	}
	return command(s.forwarder, request, stream, pb.AdminClient.DeleteTenant, func(c *controller.Controller, send func(*pb.Progress)) error {
		if err := c.Tenants.CheckUnprotected(tenant); err != nil {
			return err
		}
		if _, database := tenant.Owner(); database == 0 && metastore.ActiveVersion(s.config.Agent.State()) >= version.Redis {
			if err := s.config.FlushScripts(stream.Context(), tenant); err != nil {
				return status.Errorf(codes.Unknown, "delete the scripts of tenant %s: %v; some may be gone, so run the command again", tenant, err)
			}
		}
		return c.Tenants.Delete(stream.Context(), tenant, send)
	})
}

// ProtectTenant implements pb.AdminServer.
func (s *Server) ProtectTenant(ctx context.Context, request *pb.ProtectTenantRequest) (*pb.ProtectTenantResponse, error) {
	tenant, err := tenantOf(request.GetTenant())
	if err != nil {
		return nil, err
	}
	if owner, database := tenant.Owner(); database != 0 {
		return nil, invalid("tenant %s is numbered, and is protected whenever tenant %s is", tenant, owner)
	}
	if err := requireVersion(ctx, s, version.ProtectedTenants, "protecting a tenant"); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.ProtectTenant, func(c *controller.Controller) (*pb.ProtectTenantResponse, error) {
		return c.Protect(ctx, tenant, request.GetLift())
	})
}
