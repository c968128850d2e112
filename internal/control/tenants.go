package control

import (
	"context"
	"fmt"
	"sort"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// PartitionsOf returns the partitions that a tenant's range overlaps.
func (o *Overview) PartitionsOf(tenant keyspace.Tenant) []placement.Partition {
	r, all := keyspace.TenantRange(tenant), o.Partitions
	from := sort.Search(len(all), func(i int) bool { return all[i].Range.End > r.Start })
	to := sort.Search(len(all), func(i int) bool { return all[i].Range.Start >= r.End })
	return all[from:max(from, to)]
}

// HashOf returns a span of a tenant that has the hash layout, or else nil.
func (o *Overview) HashOf(tenant keyspace.Tenant) *keyspace.Span {
	if spans, gaps := spansOf(o.PartitionsOf(tenant), tenant); len(gaps) == 0 {
		return &spans[0]
	}
	return nil
}

// DeleteTenant removes a tenant's keys, and then its limits and isolation: those protect
// the others for as long as it has any. Its usage totals stay.
func (c *Controller) DeleteTenant(ctx context.Context, tenant keyspace.Tenant, send func(*pb.Progress)) error {
	return c.carryOut(ctx, send, func(o *order) (string, error) {
		had := o.books.sizeOf(tenant)
		if err := o.clear(tenant); err != nil {
			return "", err
		}
		err := o.update(func(state *peerpb.ClusterState) error {
			dropTenancy(state, tenant)
			dropLimits(state, tenant)
			return nil
		})
		if err != nil {
			return "", err
		}
		o.books.deleted(tenant, o.now())
		held := fmt.Sprintf("%s (%s) when last counted", plural(int(had.Keys), "key"), humanize.IBytes(uint64(had.Bytes)))
		o.tell(aboutTenant("delete", tenant, fmt.Sprintf("An operator deleted it, with its limits and isolation. It had %s.", held)))
		// So that a listing straight afterwards does not show it.
		for began := time.Now(); o.books.sizeOf(tenant).Keys > 0 && time.Since(began) < countPatience && syncx.Sleep(o.ctx, hurry); {
		}
		if had.Keys == 0 {
			return fmt.Sprintf("tenant %s has no keys, limits or pin now; it had no keys when last counted, so check the name", tenant), nil
		}
		return fmt.Sprintf("deleted tenant %s, which had %s", tenant, held), nil
	})
}

// clear holds the partitions, since clearing one changes its epoch and would end any step on it.
func (o *order) clear(tenant keyspace.Tenant) error {
	defer o.release()
	_, _, err := o.hold(func(layout placement.Snapshot) ([]placement.Partition, error) {
		return covering(layout, keyspace.HomesOf(tenant))
	})
	if err != nil {
		return err
	}
	err = purge.Job{
		Router: o.agent.config.Router, Tenant: tenant, Current: o.inOffice,
		Cleared: func(p keyspace.Descriptor) { o.say(fmt.Sprintf("cleared partition %d", p.ID)) },
	}.Run(o.ctx)
	if err != nil {
		return status.Errorf(codes.Unknown, "%v; some may be gone, so run the command again", err)
	}
	return nil
}
