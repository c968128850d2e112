package admin

import (
	"cmp"
	"context"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	leastOps, mostOps     = 0.001, 1e9
	mostLimitBytes        = 1 << 60
	leastBurst, mostBurst = 100 * time.Millisecond, time.Hour
	longestLimit          = 366 * 24 * time.Hour
	maxLimitCallerBytes   = 256
)

// SetLimit implements pb.AdminServer.
func (s *Server) SetLimit(ctx context.Context, request *pb.SetLimitRequest) (*pb.SetLimitResponse, error) {
	asked := request.GetLimit()
	limit := &pb.Limit{
		Tenant: cmp.Or(asked.GetTenant(), string(keyspace.DefaultTenant)), Key: asked.GetKey(), Prefix: asked.GetPrefix(), Caller: asked.GetCaller(),
		OpsPerS: asked.GetOpsPerS(), BytesPerS: asked.GetBytesPerS(), StorageBytes: asked.GetStorageBytes(), Burst: asked.GetBurst(),
	}
	if err := cmp.Or(checkLimitScope(limit), checkLimitBounds(limit), checkWithin("duration", request.GetDuration(), time.Millisecond, longestLimit)); err != nil {
		return nil, err
	}
	if err := requireKnown(ctx, s, keyspace.Tenant(limit.Tenant)); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.SetLimit, func(c *controller.Controller) (*pb.SetLimitResponse, error) {
		set, err := c.Limits.Set(ctx, proto.CloneOf(limit), request.GetDuration().AsDuration())
		return &pb.SetLimitResponse{Limit: set}, err
	})
}

func checkLimitScope(limit *pb.Limit) error {
	narrowings := min(len(limit.Key), 1) + min(len(limit.Prefix), 1) + min(len(limit.Caller), 1)
	switch err := operation.CheckTenant(limit.Tenant); {
	case err != nil:
		return invalid("%v", err)
	case narrowings > 1:
		return invalid("a limit takes only one of key, prefix and caller")
	case len(limit.Key)+len(limit.Prefix) > operation.MaxKeyBytes:
		return invalid("the key or prefix is %d bytes; the limit is %d", len(limit.Key)+len(limit.Prefix), operation.MaxKeyBytes)
	case len(limit.Caller) > maxLimitCallerBytes || !utf8.ValidString(limit.Caller):
		return invalid("caller must be UTF-8, of at most %d bytes", maxLimitCallerBytes)
	case narrowings > 0 && limit.StorageBytes > 0:
		return invalid("storage can be limited only for a whole tenant, not for a key, prefix or caller")
	}
	return nil
}

func checkLimitBounds(limit *pb.Limit) error {
	rated := limit.OpsPerS != 0 || limit.BytesPerS > 0
	switch {
	case limit.OpsPerS != 0 && (!(limit.OpsPerS >= leastOps) || limit.OpsPerS > mostOps): // NaN is neither
		return invalid("ops_per_s is %v; it must be %v to %.0f", limit.OpsPerS, leastOps, mostOps)
	case limit.BytesPerS > mostLimitBytes || limit.StorageBytes > mostLimitBytes:
		return invalid("bytes_per_s and storage_bytes must be at most 1 EiB")
	case !rated && limit.StorageBytes == 0:
		return invalid("a limit needs ops_per_s, bytes_per_s or storage_bytes above 0")
	case !rated && limit.Burst != nil:
		return invalid("burst needs ops_per_s or bytes_per_s")
	}
	return checkWithin("burst", limit.Burst, leastBurst, mostBurst)
}

// ListLimits implements pb.AdminServer.
func (s *Server) ListLimits(ctx context.Context, request *pb.ListLimitsRequest) (*pb.ListLimitsResponse, error) {
	return ask(ctx, s.forwarder, request, pb.AdminClient.ListLimits, func(c *controller.Controller) (*pb.ListLimitsResponse, error) {
		return &pb.ListLimitsResponse{Limits: c.Limits.List(), Throttles: c.Throttles.List()}, nil
	})
}

// RemoveLimit implements pb.AdminServer.
func (s *Server) RemoveLimit(ctx context.Context, request *pb.RemoveLimitRequest) (*pb.RemoveLimitResponse, error) {
	return ask(ctx, s.forwarder, request, pb.AdminClient.RemoveLimit, func(c *controller.Controller) (*pb.RemoveLimitResponse, error) {
		removed, err := c.Limits.Remove(ctx, admission.LimitID(request.GetId()))
		return &pb.RemoveLimitResponse{Limit: removed}, err
	})
}

// UpdateLimit implements pb.AdminServer.
func (s *Server) UpdateLimit(ctx context.Context, request *pb.UpdateLimitRequest) (*pb.UpdateLimitResponse, error) {
	scope := &pb.Limit{Tenant: cmp.Or(request.GetTenant(), string(keyspace.DefaultTenant)), Key: request.GetKey(), Prefix: request.GetPrefix(), Caller: request.GetCaller()}
	if err := checkLimitScope(scope); err != nil {
		return nil, err
	}
	if err := requireKnown(ctx, s, keyspace.Tenant(scope.Tenant)); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.UpdateLimit, func(c *controller.Controller) (*pb.UpdateLimitResponse, error) {
		updated, err := c.Limits.Change(ctx, scope, func(was *pb.Limit, now time.Time) (*pb.Limit, error) { return updatedLimit(was, request, now) })
		return &pb.UpdateLimitResponse{Limit: updated}, err
	})
}

// updatedLimit returns a limit with the parts that a request names changed, and the others kept.
func updatedLimit(was *pb.Limit, request *pb.UpdateLimitRequest, now time.Time) (*pb.Limit, error) {
	limit := proto.CloneOf(was)
	limit.OpsPerS = *cmp.Or(request.OpsPerS, &was.OpsPerS)
	limit.BytesPerS = *cmp.Or(request.BytesPerS, &was.BytesPerS)
	limit.StorageBytes = *cmp.Or(request.StorageBytes, &was.StorageBytes)
	rated := limit.OpsPerS != 0 || limit.BytesPerS > 0
	switch {
	case request.Burst.AsDuration() != 0:
		limit.Burst = request.Burst
	case request.Burst != nil || !rated: // removing the last rate removes the burst too
		limit.Burst = nil
	}
	switch {
	case request.Duration.AsDuration() != 0:
		if err := cmp.Or(checkWithin("duration", request.Duration, time.Millisecond, longestLimit), checkNothingElseEnds(was, request)); err != nil {
			return nil, err
		}
		limit.ExpireTime = timestamppb.New(now.Add(request.Duration.AsDuration()))
	case request.Duration != nil:
		limit.ExpireTime = nil
	}
	switch {
	case rated || limit.StorageBytes > 0:
		return limit, cmp.Or(checkLimitScope(limit), checkLimitBounds(limit))
	case was.Id == 0:
		return nil, status.Error(codes.NotFound, "there is no such limit to change; a new one needs a bound on operations, bytes or storage")
	}
	return nil, status.Errorf(codes.FailedPrecondition, "that would leave limit %d with no bound; `kvctl limit remove %[1]d` lifts it", was.Id)
}

// checkNothingElseEnds refuses a request with a duration that would also end parts which it does not
// name. A limit expires as a whole, so a rate that is meant for ten minutes would take a permanent
// storage bound with it.
func checkNothingElseEnds(was *pb.Limit, request *pb.UpdateLimitRequest) error {
	var unnamed []string
	if was.OpsPerS > 0 && request.OpsPerS == nil {
		unnamed = append(unnamed, "operations")
	}
	if was.BytesPerS > 0 && request.BytesPerS == nil {
		unnamed = append(unnamed, "bytes")
	}
	if was.StorageBytes > 0 && request.StorageBytes == nil {
		unnamed = append(unnamed, "storage")
	}
	namesABound := request.OpsPerS != nil || request.BytesPerS != nil || request.StorageBytes != nil
	if was.ExpireTime != nil || !namesABound || len(unnamed) == 0 {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition,
		"limit %d also bounds %s, with no end, and a limit ends as a whole; leave out the duration to keep that, or name every bound to have them all end",
		was.Id, strings.Join(unnamed, " and "))
}
