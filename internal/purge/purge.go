// Package purge deletes all keys of a tenant, with one log entry for each partition that
// has part of it.
//
// Every key that was written before the call is gone when it returns; one that is written
// meanwhile may stay. It is no single moment, and a call that fails may have deleted some
// keys, so it is simply made again. The tenant keeps its bucketed spans, and with them its
// layout: partition/internal/machine/clear.go says why.
package purge

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/route"
)

const (
	// patience is how long one partition may go on refusing, as it does during a merge and
	// while it unsalts the tenant's counters.
	patience      = time.Minute
	retryInterval = 50 * time.Millisecond
)

// Tenant deletes a tenant's keys, and tells cleared of each partition that it has done.
func Tenant(ctx context.Context, router *route.Router, tenant keyspace.Tenant, cleared func(keyspace.Descriptor)) error {
	for rest := keyspace.HomesOf(tenant); !rest.Empty(); {
		owner, err := clearOwner(ctx, router, tenant, rest.Start)
		if err != nil {
			return fmt.Errorf("delete the keys of tenant %s: %w", tenant, err)
		}
		cleared(owner)
		rest.Start = owner.Range.End
	}
	return nil
}

// clearOwner returns the partition as of the epoch at which it was cleared.
func clearOwner(ctx context.Context, router *route.Router, tenant keyspace.Tenant, at keyspace.Address) (keyspace.Descriptor, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		owner, err := router.Locate(ctx, at)
		if err != nil {
			return keyspace.Descriptor{}, err
		}
		response := router.ChangeAt(ctx, at, &peerpb.ChangeRequest{
			Partition: uint64(owner.ID), Epoch: uint64(owner.Epoch), Change: &peerpb.ChangeRequest_Clear{Clear: &peerpb.Clear{Tenant: string(tenant)}},
		})
		if response.Outcome == peerpb.ChangeResponse_OUTCOME_DONE {
			return owner.Descriptor, nil
		}
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
			return keyspace.Descriptor{}, fmt.Errorf("partition %d: %s", owner.ID, response.Reason)
		}
	}
}
