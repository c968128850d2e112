package control

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Every node gets all limits, and holds an operation against each of its tenant's.
const (
	maxLimits, maxTenantLimits = 10000, 64
	maxLimitsBytes             = 512 << 10
)

// SetLimit stores a limit, which it takes over, in place of any on the same scope. With a
// duration of 0 it stays until it is removed.
func (c *Controller) SetLimit(limit *pb.Limit, duration time.Duration) (*pb.Limit, error) {
	return c.ChangeLimit(limit, func(_ *pb.Limit, now time.Time) (*pb.Limit, error) {
		if duration > 0 {
			limit.ExpireTime = timestamppb.New(now.Add(duration))
		}
		return limit, nil
	})
}

// ChangeLimit stores what change makes of the limit in force on the same scope as blank, or of
// blank if there is none. No other change can come between the reading and the writing.
func (c *Controller) ChangeLimit(blank *pb.Limit, change func(was *pb.Limit, now time.Time) (*pb.Limit, error)) (*pb.Limit, error) {
	scope, lasting := admission.ScopeOf(blank), ""
	var limit *pb.Limit
	err := c.update(func(state *peerpb.ClusterState) (err error) {
		if state.Limits == nil {
			state.Limits = new(peerpb.Limits)
		}
		was, now := blank, c.agent.config.Clock.Now()
		for _, other := range state.Limits.Limits {
			if admission.ScopeOf(other) == scope && !c.ended(other) {
				was = other
			}
		}
		if limit, err = change(was, now); err != nil {
			return err
		}
		if limit.ExpireTime != nil {
			lasting = ", for the next " + settings.FormatDuration(limit.ExpireTime.AsTime().Sub(now).Round(time.Millisecond))
		}
		// A tenant that was full stays so until it is known to be under the bound.
		limit.StorageFull = limit.StorageBytes > 0 && was.StorageFull && limit.StorageBytes <= was.StorageBytes
		if c.crossed(limit) {
			limit.StorageFull = !limit.StorageFull
		}
		return addLimit(state.Limits, limit)
	})
	if err != nil {
		return nil, err
	}
	c.tell(aboutScope("limit", scope, fmt.Sprintf("An operator set limit %d: %s%s.", limit.Id, DescribeLimit(limit), lasting)))
	if limit.StorageFull {
		c.tell(c.storageEvent(limit))
	}
	return c.withFigures(limit, c.admissionReports()), nil
}

func addLimit(all *peerpb.Limits, limit *pb.Limit) error {
	scope, ofTenant := admission.ScopeOf(limit), 0
	for i, other := range all.Limits {
		if admission.ScopeOf(other) == scope {
			limit.Id, all.Limits[i] = other.Id, limit
			return nil
		}
		if other.Tenant == limit.Tenant {
			ofTenant++
		}
	}
	switch {
	case ofTenant >= maxTenantLimits:
		return refusal("tenant %s has %d limits, which is the most; remove one", limit.Tenant, maxTenantLimits)
	case len(all.Limits) >= maxLimits || proto.Size(all)+proto.Size(limit) > maxLimitsBytes:
		return refusal("the cluster has %d limits, and no room for more (%d, or %s in all); remove one", len(all.Limits), maxLimits, humanize.IBytes(maxLimitsBytes))
	}
	all.LastId++
	limit.Id, all.Limits = all.LastId, append(all.Limits, limit)
	return nil
}

// DescribeLimit says what a limit allows.
func DescribeLimit(limit *pb.Limit) string {
	rates, storage := admission.DescribeRates(limit), humanize.IBytes(limit.GetStorageBytes())+" of storage"
	switch {
	case limit.GetStorageBytes() == 0:
		return rates
	case rates == "":
		return storage
	}
	return rates + ", and " + storage
}

// RemoveLimit returns the limit as it was.
func (c *Controller) RemoveLimit(id admission.LimitID) (removed *pb.Limit, err error) {
	err = c.update(func(state *peerpb.ClusterState) error {
		taken := takeLimits(state, func(limit *pb.Limit) bool { return admission.LimitID(limit.Id) == id })
		if len(taken) == 0 {
			return status.Errorf(codes.NotFound, "there is no limit %d; `kvctl limit list` shows them", id)
		}
		removed = taken[0]
		return nil
	})
	if err == nil {
		c.tell(aboutScope("limit", admission.ScopeOf(removed), fmt.Sprintf("An operator removed limit %d: %s.", id, DescribeLimit(removed))))
	}
	return removed, err
}

func takeLimits(state *peerpb.ClusterState, goes func(*pb.Limit) bool) (taken []*pb.Limit) {
	if state.Limits != nil {
		state.Limits.Limits = slices.DeleteFunc(state.Limits.Limits, func(limit *pb.Limit) bool {
			if goes(limit) {
				taken = append(taken, limit)
				return true
			}
			return false
		})
	}
	return taken
}

// dropLimits removes all of a tenant's.
func dropLimits(state *peerpb.ClusterState, tenant keyspace.Tenant) {
	takeLimits(state, func(limit *pb.Limit) bool { return keyspace.Tenant(limit.Tenant) == tenant })
}

// Limits returns those in force, with their figures.
func (c *Controller) Limits() []*pb.Limit {
	var limits []*pb.Limit
	reports := c.admissionReports()
	for _, limit := range c.currentState().GetLimits().GetLimits() {
		if !c.ended(limit) {
			limits = append(limits, c.withFigures(limit, reports))
		}
	}
	return limits
}

func (c *Controller) withFigures(limit *pb.Limit, reports admissionReports) *pb.Limit {
	limit = proto.CloneOf(limit)
	traffic := reports.limits[admission.LimitID(limit.Id)]
	limit.AdmittedPerS, limit.RefusedPerS = traffic.admitted, traffic.refused
	if limit.StorageBytes > 0 {
		limit.StoredBytes = c.stored(limit)
	}
	return limit
}

func (c *Controller) stored(limit *pb.Limit) uint64 {
	return uint64(max(0, c.books.sizeOf(keyspace.Tenant(limit.Tenant)).Bytes))
}

func (c *Controller) ended(limit *pb.Limit) bool {
	return limit.ExpireTime != nil && !c.agent.config.Clock.Now().Before(limit.ExpireTime.AsTime())
}

// crossed reports whether a tenant has reached its storage limit, or has just come back
// under it. While a partition is yet to be counted, it may only seem to have.
func (c *Controller) crossed(limit *pb.Limit) bool {
	if limit.StorageBytes == 0 {
		return false
	}
	full := c.stored(limit) >= limit.StorageBytes
	return full != limit.StorageFull && (full || c.books.counted())
}

// tendLimits marks the tenants that are full, and tidies up. Each node ends a limit on time by itself.
func (c *Controller) tendLimits() error {
	if !slices.ContainsFunc(c.currentState().GetLimits().GetLimits(), func(limit *pb.Limit) bool { return c.ended(limit) || c.crossed(limit) }) {
		return nil
	}
	return c.amend(func(state *peerpb.ClusterState) (events []*pb.Event, _ error) {
		for _, limit := range takeLimits(state, c.ended) {
			events = append(events, aboutScope("limit", admission.ScopeOf(limit), fmt.Sprintf("The time of limit %d is over: %s.", limit.Id, DescribeLimit(limit))))
		}
		for _, limit := range state.GetLimits().GetLimits() {
			if c.crossed(limit) {
				limit.StorageFull = !limit.StorageFull
				events = append(events, c.storageEvent(limit))
			}
		}
		return events, nil
	})
}

func (c *Controller) storageEvent(limit *pb.Limit) *pb.Event {
	outcome := "Its writes are taken again."
	if limit.StorageFull {
		outcome = "Its writes are refused; it can still read and delete."
	}
	return aboutScope("limit", admission.ScopeOf(limit), fmt.Sprintf("It stores %s, and limit %d allows %s. %s",
		humanize.IBytes(c.stored(limit)), limit.Id, humanize.IBytes(limit.StorageBytes), outcome))
}

// censusOf is a quota.Census. It knows nothing unless this node runs the controller.
func (a *Agent) censusOf(tenant keyspace.Tenant) (sizeBytes int64, known bool) {
	c := a.Controller()
	if c == nil || !c.books.counted() {
		return 0, false
	}
	return c.books.sizeOf(tenant).Bytes, true
}
