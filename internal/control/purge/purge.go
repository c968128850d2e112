// Package purge deletes all keys of one or more tenants, with one log entry for each partition that
// has part of them.
//
// Every key that was written before the call is gone when it returns, and a key that is written
// meanwhile may stay. The deletion is not atomic: a call that fails may have deleted some keys, and is
// simply made again. The tenant keeps its bucketed spans, and with them its layout;
// partition/internal/fsm/clear.go says why.
//
// A job does not ask whether a tenant is protected. Its callers do, with a Guard.
package purge

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// clearTimeout is how long one partition may go on refusing, as it does during a merge and while it
	// unsalts the tenant's counters.
	clearTimeout  = time.Minute
	retryInterval = 50 * time.Millisecond
	clearedAtOnce = 16
)

// Router finds partitions and changes them, as a node's route.Router does.
type Router interface {
	Locate(context.Context, keyspace.Address) (keyspace.Route, error)
	ChangeAt(context.Context, keyspace.Address, *peerpb.ChangeRequest) *peerpb.ChangeResponse
}

// Job is the deletion of a tenant's keys.
type Job struct {
	Router Router
	Tenant keyspace.Tenant
	// More are further tenants to delete. It must be empty until partition.Host.ClearsMany says otherwise.
	More []keyspace.Tenant
	// Current, if it is set, fails once another controller may have taken the job over. It is called after
	// a partition's epoch has been read. The successor's clear raises that epoch, so this job's clear
	// cannot arrive later and delete keys that were written since.
	Current func(context.Context) error
	// Cleared, if it is set, is told of each partition that is done. Its calls may overlap, as may those of Current.
	Cleared func(keyspace.Descriptor)
}

// Run deletes the keys, in several partitions at once. The directory only divides the work: each
// segment is cleared to its end, so that nothing is missed if a partition splits meanwhile.
func (j Job) Run(ctx context.Context) error {
	clearing, ctx := errgroup.WithContext(ctx)
	clearing.SetLimit(clearedAtOnce)
	for rest := j.skipOthers(keyspace.UserRange); !rest.Empty(); rest = j.skipOthers(rest) {
		segment := j.firstSegment(ctx, rest)
		clearing.Go(func() error { return j.clear(ctx, segment) })
		rest.Start = segment.End
	}
	if err := clearing.Wait(); err != nil {
		return fmt.Errorf("delete the keys of %s: %w", j.subject(), err)
	}
	return nil
}

func (j Job) subject() string {
	if len(j.More) > 0 {
		return fmt.Sprintf("tenant %s and %d more", j.Tenant, len(j.More))
	}
	return fmt.Sprintf("tenant %s", j.Tenant)
}

// tenantsIn returns those of the job's tenants that may have keys in a range.
func (j Job) tenantsIn(r keyspace.Range) []keyspace.Tenant {
	return slicex.Filter(append([]keyspace.Tenant{j.Tenant}, j.More...), func(tenant keyspace.Tenant) bool {
		return !r.Intersect(keyspace.HomesOf(tenant)).Empty()
	})
}

// skipOthers returns a range from the first address on that belongs to one of the job's tenants.
func (j Job) skipOthers(r keyspace.Range) keyspace.Range {
	first := r.End
	for _, tenant := range j.tenantsIn(r) {
		first = min(first, keyspace.HomesOf(tenant).Start)
	}
	return keyspace.Range{Start: max(r.Start, first), End: r.End}
}

// firstSegment returns the part of a range that its first partition owns or, if that is not known, all of it.
func (j Job) firstSegment(ctx context.Context, r keyspace.Range) keyspace.Range {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if owner, err := j.Router.Locate(ctx, r.Start); err == nil && ctx.Err() == nil {
		r.End = min(r.End, owner.Range.End)
	}
	return r
}

func (j Job) clear(ctx context.Context, segment keyspace.Range) error {
	for ; !segment.Empty(); segment = j.skipOthers(segment) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		owner, err := j.clearOwner(ctx, segment.Start)
		if err != nil {
			return err
		}
		if j.Cleared != nil {
			j.Cleared(owner)
		}
		segment.Start = owner.Range.End
	}
	return nil
}

// clearOwner clears the partition that owns an address, and returns its descriptor as of the epoch at
// which it was cleared.
func (j Job) clearOwner(ctx context.Context, at keyspace.Address) (keyspace.Descriptor, error) {
	ctx, cancel := context.WithTimeout(ctx, clearTimeout)
	defer cancel()
	for {
		owner, err := j.Router.Locate(ctx, at)
		if err == nil && j.Current != nil {
			err = j.Current(ctx)
		}
		if err != nil {
			return keyspace.Descriptor{}, err
		}
		tenants := slicex.Texts[string](j.tenantsIn(owner.Range)) // never none, since one of them has the address
		response := j.Router.ChangeAt(ctx, at, &peerpb.ChangeRequest{
			Partition: uint64(owner.ID), Epoch: uint64(owner.Epoch),
			Change: &peerpb.ChangeRequest_Clear{Clear: &peerpb.Clear{Tenant: tenants[0], MoreTenants: tenants[1:]}},
		})
		if response.Outcome == peerpb.ChangeResponse_OUTCOME_DONE {
			return owner.Descriptor, nil
		}
		if !syncx.Sleep(ctx, retryInterval) {
			return keyspace.Descriptor{}, fmt.Errorf("partition %d: %s", owner.ID, response.Reason)
		}
	}
}

// HasKeys reports whether a scan finds any key. The tenant is not billed for it.
func HasKeys(ctx context.Context, router *route.Router, scan route.Scan) (found bool, err error) {
	scan.KeysOnly, scan.Uncounted, scan.Limit = true, true, 1
	var page []*pb.Entry
	for rest := &scan; rest != nil && len(page) == 0 && err == nil; {
		page, rest, err = router.Scan(ctx, *rest)
	}
	return len(page) > 0, err
}
