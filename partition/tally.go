package partition

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
	"github.com/heatsink-kv/heatsink/partition/quota"
	"github.com/heatsink-kv/heatsink/storage"
)

// maxTallyCounts bounds the counts that a node runs at once.
const maxTallyCounts = 2

// tallies keeps the exact size of each limited tenant in one partition. The leader counts a tenant
// when it is first asked, and from then on adds what each of its entries does.
type tallies struct {
	*core
	proposer *proposer

	mu sync.Mutex
	// The tallies hold for one term and epoch. Under another leader entries went unmeasured, and
	// a split, a merge and the deletion of a tenant all raise the epoch.
	term     keyspace.Term
	epoch    keyspace.Epoch
	byTenant map[keyspace.Tenant]*tally
}

type tally struct {
	// account is replaced if the tenant's limit is removed and set again.
	account *quota.Account
	bytes   atomic.Int64
	// counted is set once bytes has the result of the count.
	counted atomic.Bool
}

// stored returns what a tenant has here among the addresses of its homes. It returns nil if the
// partition has none of those, or this replica does not lead.
func (all *tallies) stored(account *quota.Account, homes keyspace.Range) *peerpb.StoredRange {
	state := all.state.Load()
	within := state.Range.Intersect(homes)
	if within.Empty() {
		return nil
	}
	term, leading := all.group.LeadingTerm()
	if !leading {
		return nil
	}
	stored := &peerpb.StoredRange{Start: []byte(within.Start), End: []byte(within.End), Counting: true}
	if state.AppliedTerm != term {
		return stored
	}
	t, isNew := all.get(state, account)
	if isNew {
		all.tasks.Spawn(func() { all.count(t, within) })
	} else if t.counted.Load() {
		stored.Bytes, stored.Counting = t.bytes.Load(), false
	}
	return stored
}

func (all *tallies) count(t *tally, within keyspace.Range) {
	if all.tallySlots.Acquire(all.ctx, 1) != nil {
		return
	}
	defer all.tallySlots.Release(1)
	view := all.begin(t)
	if view == nil {
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.byTenant, t.account.Tenant()) // the next round begins anew
		return
	}
	defer view.Close()
	for _, tenant := range maintenance.CountRange(all.ctx, view, within).Largest {
		t.bytes.Add(tenant.SizeBytes)
	}
	t.counted.Store(all.ctx.Err() == nil)
}

// begin returns a view from between two entries, so that each is either in the view or
// added to the tally later. It returns nil if the partition does not come to rest.
func (all *tallies) begin(t *tally) *storage.View {
	ctx, cancel := context.WithTimeout(all.ctx, time.Second)
	defer cancel()
	if !all.proposer.turn.Take(ctx) {
		return nil
	}
	defer all.proposer.turn.Give()
	if last, _ := all.group.Log.Last(); !all.group.Await(ctx, func() bool { return all.state.Load().Applied >= last }) {
		return nil
	}
	t.bytes.Store(0)
	return all.config.Store.View()
}

// forget has all tenants counted again.
func (all *tallies) forget() {
	all.mu.Lock()
	defer all.mu.Unlock()
	clear(all.byTenant)
}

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

func (all *tallies) add(account *quota.Account, bytes int64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if t := all.byTenant[account.Tenant()]; t != nil {
		t.bytes.Add(bytes)
	}
}
