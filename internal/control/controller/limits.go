package controller

import (
	"context"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// These bound the limits, because every node gets all of them, and checks each operation against
// all those of its tenant.
const (
	maxLimits, maxTenantLimits = 10000, 64
	maxLimitsBytes             = 512 << 10
)

// Limits keeps the rate and storage limits that operators set, and marks the tenants that have
// reached their storage limit. Each node enforces the limits by itself.
type Limits struct {
	view   *view
	store  *stateStore
	ledger *UsageLedger
	clock  *clock.Clock
}

// Set stores a limit in place of any on the same scope, and takes ownership of the message. With a
// duration of 0 the limit stays until it is removed.
func (l *Limits) Set(ctx context.Context, limit *pb.Limit, duration time.Duration) (*pb.Limit, error) {
	return l.Change(ctx, limit, func(_ *pb.Limit, now time.Time) (*pb.Limit, error) {
		if duration > 0 {
			limit.ExpireTime = timestamppb.New(now.Add(duration))
		}
		return limit, nil
	})
}

// Change passes change the limit in force on the scope of blank, or blank itself if there is none,
// and stores the result. No other change can come between the read and the write.
func (l *Limits) Change(ctx context.Context, blank *pb.Limit, change func(was *pb.Limit, now time.Time) (*pb.Limit, error)) (*pb.Limit, error) {
	scope := admission.ScopeOf(blank)
	var limit *pb.Limit
	err := l.store.amend(func(state *peerpb.ClusterState) (events []metastore.Event, err error) {
		if state.Limits == nil {
			state.Limits = new(peerpb.Limits)
		}
		was, now := blank, l.clock.Now()
		for _, other := range state.Limits.Limits {
			if admission.ScopeOf(other) == scope && !l.ended(other) {
				was = other
			}
		}
		if limit, err = change(was, now); err != nil {
			return nil, err
		}
		lasting := ""
		if limit.ExpireTime != nil {
			lasting = ", for the next " + settings.FormatDuration(limit.ExpireTime.AsTime().Sub(now).Round(time.Millisecond))
		}
		// A tenant that was full stays full until it is known to be under the limit.
		limit.StorageFull = limit.StorageBytes > 0 && was.StorageFull && limit.StorageBytes <= was.StorageBytes
		if l.crossed(limit) {
			limit.StorageFull = !limit.StorageFull
		}
		err = addLimit(state.Limits, limit) // this gives the limit its id
		events = append(events, by(ctx, aboutScope("limit", scope, "An operator set limit %s: %s%s.", limit.Id, DescribeLimit(limit), lasting)))
		if limit.StorageFull {
			events = append(events, l.storageEvent(limit))
		}
		return events, err
	})
	if err != nil {
		return nil, err
	}
	return l.withFigures(limit, l.view.admissionReports()), nil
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

// Remove deletes a limit, and returns it as it was.
func (l *Limits) Remove(ctx context.Context, id admission.LimitID) (removed *pb.Limit, err error) {
	err = l.store.amend(func(state *peerpb.ClusterState) ([]metastore.Event, error) {
		taken := takeLimits(state, func(limit *pb.Limit) bool { return admission.LimitID(limit.Id) == id })
		if len(taken) == 0 {
			return nil, status.Errorf(codes.NotFound, "there is no limit %d; `kvctl limit list` shows them", id)
		}
		removed = taken[0]
		return []metastore.Event{by(ctx, aboutScope("limit", admission.ScopeOf(removed), "An operator removed limit %s, which allowed %s.", id, DescribeLimit(removed)))}, nil
	})
	return removed, err
}

// takeLimits removes the limits that match from the state, and returns them.
func takeLimits(state *peerpb.ClusterState, goes func(*pb.Limit) bool) []*pb.Limit {
	taken := slicex.Filter(state.GetLimits().GetLimits(), goes)
	if len(taken) > 0 {
		state.Limits.Limits = slices.DeleteFunc(state.Limits.Limits, func(limit *pb.Limit) bool { return slices.Contains(taken, limit) })
	}
	return taken
}

// List returns the limits in force, with their current traffic and sizes.
func (l *Limits) List() []*pb.Limit {
	reports := l.view.admissionReports()
	limits := slicex.Map(l.view.currentState().GetLimits().GetLimits(), func(limit *pb.Limit) *pb.Limit { return l.withFigures(limit, reports) })
	return slices.DeleteFunc(limits, l.ended)
}

func (l *Limits) withFigures(limit *pb.Limit, reports admissionReports) *pb.Limit {
	limit = proto.CloneOf(limit)
	traffic := reports.limits[admission.LimitID(limit.Id)]
	limit.AdmittedPerS, limit.RefusedPerS = traffic.admitted, traffic.refused
	if limit.StorageBytes > 0 {
		limit.StoredBytes = l.stored(limit)
	}
	return limit
}

func (l *Limits) stored(limit *pb.Limit) uint64 {
	return uint64(max(0, l.ledger.sizeOf(keyspace.Tenant(limit.Tenant)).Bytes))
}

func (l *Limits) ended(limit *pb.Limit) bool {
	return limit.ExpireTime != nil && !l.clock.Now().Before(limit.ExpireTime.AsTime())
}

// crossed reports whether a tenant has reached its storage limit, or has just come back under it.
// While some partition has no size estimate the tenant may only seem to be under, so that does not count.
func (l *Limits) crossed(limit *pb.Limit) bool {
	if limit.StorageBytes == 0 {
		return false
	}
	full := l.stored(limit) >= limit.StorageBytes
	return full != limit.StorageFull && (full || l.ledger.counted())
}

// reconcile marks the tenants that are full, and removes expired limits. Each node stops enforcing
// an expired limit on time by itself.
func (l *Limits) reconcile() error {
	if !slices.ContainsFunc(l.view.currentState().GetLimits().GetLimits(), func(limit *pb.Limit) bool { return l.ended(limit) || l.crossed(limit) }) {
		return nil
	}
	return l.store.review(func(state *peerpb.ClusterState) (events []metastore.Event) {
		for _, limit := range takeLimits(state, l.ended) {
			events = append(events, aboutScope("limit", admission.ScopeOf(limit), "Limit %s has expired. It allowed %s.", limit.Id, DescribeLimit(limit)))
		}
		for _, limit := range state.GetLimits().GetLimits() {
			if l.crossed(limit) {
				limit.StorageFull = !limit.StorageFull
				events = append(events, l.storageEvent(limit))
			}
		}
		return events
	})
}

func (l *Limits) storageEvent(limit *pb.Limit) metastore.Event {
	outcome := "Its writes are accepted again."
	if limit.StorageFull {
		outcome = "Its writes are refused; it can still read and delete."
	}
	return aboutScope("limit", admission.ScopeOf(limit), "It stores %s, and limit %s allows %s. %s",
		humanize.IBytes(l.stored(limit)), limit.Id, humanize.IBytes(limit.StorageBytes), outcome)
}
