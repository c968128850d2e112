package admin

import (
	"cmp"
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// UpdateLimit implements pb.AdminServer.
func (s *Server) UpdateLimit(ctx context.Context, request *pb.UpdateLimitRequest) (*pb.UpdateLimitResponse, error) {
	scope := &pb.Limit{Tenant: cmp.Or(request.GetTenant(), string(keyspace.DefaultTenant)), Key: request.GetKey(), Prefix: request.GetPrefix(), Caller: request.GetCaller()}
	if err := checkLimitScope(scope); err != nil {
		return nil, err
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.UpdateLimit, func(c *controller.Controller) (*pb.UpdateLimitResponse, error) {
		updated, err := c.Limits.Change(scope, func(was *pb.Limit, now time.Time) (*pb.Limit, error) { return updatedLimit(was, request, now) })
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
