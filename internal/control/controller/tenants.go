package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/purge"
	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Tenants carries out operators' commands on whole tenants: it chooses their layout, isolates them and deletes them.
type Tenants struct {
	term        *term
	view        *view
	store       *stateStore
	snapshots   *snapshots
	commands    *commandRunner
	constraints *constraintStore
	ledger      *UsageLedger
	router      *route.Router
}

// Delete removes a tenant's keys, and only then its limits and isolation, because those protect
// the other tenants for as long as it has keys. Its usage totals stay. Its numbered tenants go with it.
func (ts *Tenants) Delete(ctx context.Context, tenant keyspace.Tenant, send func(*pb.Progress)) error {
	return ts.commands.run(ctx, send, func(cmd *command) (string, error) {
		all := []keyspace.Tenant{tenant}
		if metastore.ActiveVersion(ts.view.currentState()) >= version.Redis {
			all = append(all, tenant.Numbered()...)
		}
		had, none := ts.holdings(all)
		// Noting a deletion opens an account, which a numbered tenant without keys can do without.
		accounted := slicex.Filter(all, func(one keyspace.Tenant) bool { return one == tenant || ts.sizeOf(one).Keys > 0 })
		if err := ts.clear(cmd, all); err != nil {
			return "", err
		}
		err := ts.store.update(func(state *peerpb.ClusterState) error {
			for _, one := range all {
				dropTenancy(state, one)
			}
			takeLimits(state, func(limit *pb.Limit) bool { return slices.Contains(all, keyspace.Tenant(limit.Tenant)) })
			return nil
		}, aboutTenant("delete", tenant, "An operator deleted it, with its limits and isolation. It had %s.", had).By(cmd.actor))
		if err != nil {
			return "", err
		}
		for _, one := range accounted {
			ts.ledger.deleted(one, ts.term.now())
		}
		// Wait for new size estimates, so that a listing straight afterwards does not show the tenant.
		ts.term.await(ts.term.ctx, sizeTimeout, func() bool { return ts.sizeOf(all...).Keys == 0 })
		if none {
			return fmt.Sprintf("tenant %s has no keys, limits or pin now; it had no keys, so check the name", tenant), nil
		}
		return fmt.Sprintf("deleted tenant %s, which had %s", tenant, had), nil
	})
}

// holdings describes the keys that some tenants have, and reports whether they surely have none. The count
// lags behind the writes, so where it is zero, a scan decides. A scan that fails must not hold up the deletion.
func (ts *Tenants) holdings(tenants []keyspace.Tenant) (description string, none bool) {
	if size := ts.sizeOf(tenants...); size.Keys > 0 {
		return fmt.Sprintf("%s (%s) when last counted", plural(int(size.Keys), "key"), humanize.IBytes(uint64(size.Bytes))), false
	}
	ctx, cancel := context.WithTimeout(ts.term.ctx, sizeTimeout)
	defer cancel()
	for _, tenant := range tenants {
		if occupied, err := purge.HasKeys(ctx, ts.router, route.Scan{Tenant: tenant}); err != nil {
			return "no keys when last counted", false
		} else if occupied {
			return "keys that were too new to have been counted", false
		}
	}
	return "no keys", true
}

func (ts *Tenants) sizeOf(tenants ...keyspace.Tenant) (sum usage.Size) {
	for _, tenant := range tenants {
		size := ts.ledger.sizeOf(tenant)
		sum.Bytes, sum.Keys = sum.Bytes+size.Bytes, sum.Keys+size.Keys
	}
	return sum
}

// clear deletes some tenants' keys. It reserves the partitions first, since clearing one changes its
// epoch and would make any step on it fail.
func (ts *Tenants) clear(cmd *command, tenants []keyspace.Tenant) error {
	defer cmd.release()
	_, _, err := cmd.reserve(func(snapshot placement.Snapshot) (all []placement.Partition, err error) {
		for _, tenant := range tenants {
			owners, err := covering(snapshot, keyspace.HomesOf(tenant))
			if err != nil {
				return nil, err
			}
			all = append(all, owners...)
		}
		slices.SortFunc(all, func(a, b placement.Partition) int { return cmp.Compare(a.Range.Start, b.Range.Start) })
		return slices.CompactFunc(all, func(a, b placement.Partition) bool { return a.ID == b.ID }), nil
	})
	if err != nil {
		return err
	}
	if err := ts.CheckUnprotected(tenants[0]); err != nil { // reserving may have taken long
		return err
	}
	var cleared sync.Map // of each partition's id to its epoch before
	err = purge.Job{
		Router: ts.router, Tenant: tenants[0], More: tenants[1:], Current: ts.store.checkTerm,
		Cleared: func(p keyspace.Descriptor) {
			cleared.Store(p.ID, p.Epoch)
			cmd.progress(fmt.Sprintf("cleared partition %d", p.ID))
		},
	}.Run(ts.term.ctx)
	if err != nil {
		return status.Errorf(codes.Unknown, "%v; some may be gone, so run the command again", err)
	}
	// Until the new epochs have been reported, the next command on these partitions would be refused.
	ts.term.await(ts.term.ctx, sizeTimeout, func() bool {
		return !slices.ContainsFunc(ts.snapshots.unloaded().Partitions, func(p placement.Partition) bool {
			before, ok := cleared.Load(p.ID)
			return ok && p.Epoch <= before.(keyspace.Epoch)
		})
	})
	return nil
}

// A tenant's layout is not recorded anywhere. A tenant has the hash layout if spans cover all its
// keys, and otherwise the range layout.

// spansOf returns a tenant's spans, and the ranges of its keys that no span covers.
func spansOf(partitions []placement.Partition, tenant keyspace.Tenant) (spans keyspace.Spans, gaps []keyspace.Range) {
	rest := keyspace.KeyRange(tenant, 0, nil, nil)
	for _, p := range partitions {
		spans = append(spans, p.Spans.Within(rest)...)
	}
	spans = spans.With()
	for _, span := range spans {
		gaps, rest.Start = append(gaps, keyspace.Range{Start: rest.Start, End: span.Start}), span.End
	}
	return spans, slices.DeleteFunc(append(gaps, rest), keyspace.Range.Empty)
}

// CheckRangeLayout refuses a tenant that has the hash layout.
func (ts *Tenants) CheckRangeLayout(ctx context.Context, tenant keyspace.Tenant) error {
	if err := ts.term.awaitWarm(ctx); err != nil {
		return err
	}
	if _, gaps := spansOf(ts.snapshots.unloaded().Partitions, tenant); len(gaps) == 0 {
		return refusal("tenant %s has the hash layout already, and a layout cannot be changed", tenant)
	}
	return nil
}

// Hash gives an empty tenant the hash layout, and returns the number of lanes. If lanes is 0, the
// number is chosen from the size of the cluster.
func (ts *Tenants) Hash(ctx context.Context, tenant keyspace.Tenant, lanes int, shardBy string) (int, error) {
	whole := keyspace.KeyRange(tenant, 0, nil, nil)
	chosen := make(chan int, 1)
	err := ts.commands.run(ctx, func(*pb.Progress) {}, func(cmd *command) (string, error) {
		snapshot, held, err := cmd.reserve(func(snapshot placement.Snapshot) ([]placement.Partition, error) { return covering(snapshot, whole) })
		if err != nil {
			return "", err
		}
		spans, gaps := spansOf(held, tenant)
		for _, span := range spans {
			if lanes = cmp.Or(lanes, span.Lanes); span.Lanes != lanes || span.ShardBy != shardBy {
				return "", refusal("tenant %s is hashed over %d lanes with shard-by %q already, and a layout cannot be changed", tenant, span.Lanes, span.ShardBy)
			}
		}
		lanes = cmp.Or(lanes, placement.LanesFor(usableNodes(snapshot, 0)))
		chosen <- lanes
		if err := ts.checkEmpty(tenant, gaps); err != nil {
			return "", err
		}
		for _, p := range held {
			if !slices.ContainsFunc(gaps, p.Range.Overlaps) {
				continue
			}
			step := placement.Step{Action: placement.Bucket, Within: whole, Lanes: lanes, ShardBy: shardBy}
			if err := cmd.execute(snapshot, p, step, "An operator created tenant %s with the hash layout: all its keys are hashed over %s lanes.", tenant, lanes); err != nil {
				return "", err
			}
		}
		return "", nil
	})
	if err != nil {
		return 0, err
	}
	return <-chosen, nil
}

// checkEmpty refuses a tenant that has keys outside its spans, so that a tenant with keys in one
// partition is not hashed in another. Each partition checks its own part again as it applies the change.
func (ts *Tenants) checkEmpty(tenant keyspace.Tenant, gaps []keyspace.Range) error {
	for _, gap := range gaps {
		start, end := (&keyspace.Span{Range: gap}).Keys()
		if occupied, err := purge.HasKeys(ts.term.ctx, ts.router, route.Scan{Tenant: tenant, Start: start, End: end}); err != nil {
			return unavailable(err)
		} else if occupied {
			return refusal("tenant %s has keys already, in the range layout; only an empty tenant can be given another", tenant)
		}
	}
	return nil
}
