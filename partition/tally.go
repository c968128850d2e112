package partition

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/quota"
	"github.com/heatsink-kv/heatsink/storage"
)

// maxTallyCounts bounds the counts that a node runs at once.
const maxTallyCounts = 2

// tallies is the exact size of each limited tenant in one partition. The leader counts a tenant
// when it is first asked, and from then on adds what each of its entries does.
type tallies struct {
	mu sync.Mutex
	// The tallies hold for one term and epoch. Under another leader entries went unmeasured, and
	// a split, a merge and the deletion of a tenant all raise the epoch.
	term     keyspace.Term
	epoch    keyspace.Epoch
	byTenant map[keyspace.Tenant]*tally
}

type tally struct {
	// account is another one if the limit was removed and set again.
	account *quota.Account
	bytes   int64
	counted bool
}

// Stored returns what a tenant has in the partitions that the host leads. It marks those
// that it has yet to count, and begins to count them.
func (h *Host) Stored(account *quota.Account) (ranges []*peerpb.StoredRange) {
	homes := keyspace.HomesOf(account.Tenant())
	for _, r := range h.replicas() {
		state := r.state.Load()
		within := state.Range.Intersect(homes)
		if within.Empty() {
			continue
		}
		term, leading := r.group.LeadingTerm()
		if !leading {
			continue
		}
		stored := &peerpb.StoredRange{Start: []byte(within.Start), End: []byte(within.End), Counting: true}
		if ranges = append(ranges, stored); state.AppliedTerm != term {
			continue
		}
		t, isNew := r.tallies.get(state, account)
		if isNew {
			h.spawn(func() { r.countTally(t, within) })
		} else if bytes, counted := r.tallies.read(t); counted {
			stored.Bytes, stored.Counting = bytes, false
		}
	}
	return ranges
}

func (r *Replica) countTally(t *tally, within keyspace.Range) {
	if !r.host.tallySlots.Acquire(r.ctx) {
		return
	}
	defer r.host.tallySlots.Release()
	view := r.beginTally(t)
	if view == nil {
		r.tallies.update(func() { delete(r.tallies.byTenant, t.account.Tenant()) }) // the next round begins anew
		return
	}
	defer view.Close()
	var bytes int64
	for _, tenant := range count(r.ctx, view, within).tenants {
		bytes += tenant.SizeBytes
	}
	r.tallies.update(func() { t.bytes, t.counted = t.bytes+bytes, r.ctx.Err() == nil })
}

// beginTally returns a view from between two entries, so that each is either in the view or
// added to the tally later. It returns nil if the partition does not come to rest.
func (r *Replica) beginTally(t *tally) *storage.View {
	ctx, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	if !r.proposing.Acquire(ctx) {
		return nil
	}
	defer r.proposing.Release()
	if last, _ := r.group.Log.Last(); !r.group.Await(ctx, func() bool { return r.state.Load().Applied >= last }) {
		return nil
	}
	r.tallies.update(func() { t.bytes = 0 })
	return r.host.config.Store.View()
}

// forget has all tenants counted again.
func (all *tallies) forget() { all.update(func() { clear(all.byTenant) }) }

func (all *tallies) get(state *fsm.State, account *quota.Account) (t *tally, isNew bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.term != state.AppliedTerm || all.epoch != state.Epoch {
		all.term, all.epoch, all.byTenant = state.AppliedTerm, state.Epoch, map[keyspace.Tenant]*tally{}
	}
	if t = all.byTenant[account.Tenant()]; t != nil && t.account == account {
		return t, false
	}
	maps.DeleteFunc(all.byTenant, func(_ keyspace.Tenant, old *tally) bool { return old.account.Closed() })
	t = &tally{account: account}
	all.byTenant[account.Tenant()] = t
	return t, true
}

func (all *tallies) read(t *tally) (bytes int64, counted bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	return t.bytes, t.counted
}

func (all *tallies) update(change func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	change()
}

func (all *tallies) add(account *quota.Account, bytes int64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if t := all.byTenant[account.Tenant()]; t != nil {
		t.bytes += bytes
	}
}
