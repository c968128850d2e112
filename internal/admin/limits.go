package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/admission"
	"github.com/heatsink-kv/heatsink/internal/control"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/settings"
	"github.com/heatsink-kv/heatsink/internal/wire"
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
	return ask(ctx, s, request, pb.AdminClient.SetLimit, func(c *control.Controller) (*pb.SetLimitResponse, error) {
		set, err := c.SetLimit(proto.CloneOf(limit), request.GetDuration().AsDuration())
		return &pb.SetLimitResponse{Limit: set}, err
	})
}

func checkLimitScope(limit *pb.Limit) error {
	narrowings := min(len(limit.Key), 1) + min(len(limit.Prefix), 1) + min(len(limit.Caller), 1)
	switch err := wire.CheckTenant(limit.Tenant); {
	case err != nil:
		return invalid("%v", err)
	case narrowings > 1:
		return invalid("a limit takes only one of key, prefix and caller")
	case len(limit.Key)+len(limit.Prefix) > wire.MaxKeyBytes:
		return invalid("the key or prefix is %d bytes; the limit is %d", len(limit.Key)+len(limit.Prefix), wire.MaxKeyBytes)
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

// checkWithin allows a duration that is unset.
func checkWithin(field string, d *durationpb.Duration, least, most time.Duration) error {
	if d != nil && (d.CheckValid() != nil || d.AsDuration() < least || d.AsDuration() > most) {
		return invalid("%s is %s; it must be %s to %s", field, d.AsDuration(), settings.FormatDuration(least), settings.FormatDuration(most))
	}
	return nil
}

// ListLimits implements pb.AdminServer.
func (s *Server) ListLimits(ctx context.Context, request *pb.ListLimitsRequest) (*pb.ListLimitsResponse, error) {
	return ask(ctx, s, request, pb.AdminClient.ListLimits, func(c *control.Controller) (*pb.ListLimitsResponse, error) {
		return &pb.ListLimitsResponse{Limits: c.Limits(), Throttles: c.Throttles()}, nil
	})
}

// RemoveLimit implements pb.AdminServer.
func (s *Server) RemoveLimit(ctx context.Context, request *pb.RemoveLimitRequest) (*pb.RemoveLimitResponse, error) {
	return ask(ctx, s, request, pb.AdminClient.RemoveLimit, func(c *control.Controller) (*pb.RemoveLimitResponse, error) {
		removed, err := c.RemoveLimit(admission.LimitID(request.GetId()))
		return &pb.RemoveLimitResponse{Limit: removed}, err
	})
}

func throttleScope(t *pb.Throttle) admission.Scope {
	return admission.Scope{Tenant: keyspace.Tenant(t.Tenant), Key: string(t.Key), Caller: t.Caller}
}

// markRestraints adds the throttles and the limits that are refusing calls, and marks whatever
// they hold back, unless that has another remedy.
func markRestraints(response *pb.HotResponse, c *control.Controller) {
	response.Throttles = c.Throttles()
	response.Limits = slices.DeleteFunc(c.Limits(), func(limit *pb.Limit) bool { return limit.RefusedPerS < 0.05 })
	for _, t := range response.Throttles {
		for _, heat := range heatsIn(response, throttleScope(t)) {
			if heat.Remedy == "" && heat.Diagnosis != string(hotspot.BigTenant) {
				heat.Diagnosis, heat.Remedy = control.Overload, string(settings.Throttle)
			}
		}
	}
	for _, limit := range response.Limits {
		for _, heat := range heatsIn(response, admission.ScopeOf(limit)) {
			heat.Remedy = cmp.Or(heat.Remedy, "limit")
		}
	}
}

// heatsIn returns the rows that a scope names.
func heatsIn(response *pb.HotResponse, scope admission.Scope) (heats []*pb.Heat) {
	for _, row := range response.Callers {
		if scope.Caller != "" && row.Caller == scope.Caller {
			heats = append(heats, row.Heat)
		}
	}
	for _, row := range response.Keys {
		if scope.Key+scope.Prefix != "" && keyspace.Tenant(row.Tenant) == scope.Tenant && scope.Covers(row.Key) {
			heats = append(heats, row.Heat)
		}
	}
	for _, row := range response.Tenants {
		if scope == (admission.Scope{Tenant: keyspace.Tenant(row.Tenant)}) {
			heats = append(heats, row.Heat)
		}
	}
	return heats
}

// explainRestraints adds the limits and throttles that a key's calls can meet.
func explainRestraints(response *pb.ExplainResponse, c *control.Controller, address keyspace.Address) {
	tenant, _, key := address.Decode()
	for _, limit := range c.Limits() {
		if scope := admission.ScopeOf(limit); scope.Tenant == tenant && scope.Covers(key) {
			reason := fmt.Sprintf("Limit %d holds %s to %s; it admits %.0f operations a second and refuses %.0f.",
				limit.Id, scope, control.DescribeLimit(limit), limit.AdmittedPerS, limit.RefusedPerS)
			if limit.StorageFull {
				reason += " The storage is used up."
			}
			response.Reasons = append(response.Reasons, reason)
		}
	}
	for _, t := range c.Throttles() {
		if scope := throttleScope(t); scope.Tenant == tenant && scope.Covers(key) {
			response.Reasons = append(response.Reasons, fmt.Sprintf("For overloading %s, %s is throttled there: %.0f operations a second are admitted and %.0f refused.",
				control.NodeList(t.Nodes), scope, t.AdmittedPerS, t.RefusedPerS))
			if scope.Key != "" && response.Heat.Remedy == "" {
				response.Heat.Diagnosis, response.Heat.Remedy = control.Overload, string(settings.Throttle)
			}
		}
	}
}
