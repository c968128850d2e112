package controller

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Tenants carries out operators' commands on whole tenants: it chooses their layout, isolates them and deletes them.
type Tenants struct {
	term        *term
	store       *stateStore
	snapshots   *snapshots
	commands    *commandRunner
	constraints *constraintStore
	ledger      *UsageLedger
	router      *route.Router
}

// Delete removes a tenant's keys, and only then its limits and isolation, because those protect
// the other tenants for as long as it has keys. Its usage totals stay.
func (ts *Tenants) Delete(ctx context.Context, tenant keyspace.Tenant, send func(*pb.Progress)) error {
	return ts.commands.run(ctx, send, func(cmd *command) (string, error) {
		had := ts.ledger.sizeOf(tenant)
		if err := ts.clear(cmd, tenant); err != nil {
			return "", err
		}
		held := fmt.Sprintf("%s (%s) when last counted", plural(int(had.Keys), "key"), humanize.IBytes(uint64(had.Bytes)))
		err := ts.store.update(func(state *peerpb.ClusterState) error {
			dropTenancy(state, tenant)
			takeLimits(state, func(limit *pb.Limit) bool { return keyspace.Tenant(limit.Tenant) == tenant })
			return nil
		}, aboutTenant("delete", tenant, "An operator deleted it, with its limits and isolation. It had %s.", held))
		if err != nil {
			return "", err
		}
		ts.ledger.deleted(tenant, ts.term.now())
		// Wait for new size estimates, so that a listing straight afterwards does not show the tenant.
		ts.term.await(ts.term.ctx, sizeTimeout, func() bool { return ts.ledger.sizeOf(tenant).Keys == 0 })
		if had.Keys == 0 {
			return fmt.Sprintf("tenant %s has no keys, limits or pin now; it had no keys when last counted, so check the name", tenant), nil
		}
		return fmt.Sprintf("deleted tenant %s, which had %s", tenant, held), nil
	})
}

// clear deletes a tenant's keys. It reserves the partitions first, since clearing one changes its
// epoch and would make any step on it fail.
func (ts *Tenants) clear(cmd *command, tenant keyspace.Tenant) error {
	defer cmd.release()
	_, _, err := cmd.reserve(func(snapshot placement.Snapshot) ([]placement.Partition, error) {
		return covering(snapshot, keyspace.HomesOf(tenant))
	})
	if err != nil {
		return err
	}
	err = purge.Job{
		Router: ts.router, Tenant: tenant, Current: ts.store.checkTerm,
		Cleared: func(p keyspace.Descriptor) { cmd.progress(fmt.Sprintf("cleared partition %d", p.ID)) },
	}.Run(ts.term.ctx)
	if err != nil {
		return status.Errorf(codes.Unknown, "%v; some may be gone, so run the command again", err)
	}
	return nil
}
