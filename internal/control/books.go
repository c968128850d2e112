package control

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
)

const (
	storeInterval  = 5 * time.Second
	chargeInterval = time.Minute
	// countPatience is how long a listing waits for partitions that have not been counted.
	countPatience = 2 * time.Second
)

// books is what the controller knows of the tenants' usage and sizes.
type books struct {
	// versions belongs to keepBooks.
	versions map[uint32]metastore.Version

	mu     sync.Mutex // no other lock is taken under it
	ledger *usage.Ledger
	sizes  usage.Sizes
}

func (c *Controller) openBooks() error {
	pages, versions, err := c.records.UsagePages(c.ctx)
	c.books.ledger, c.books.versions = usage.NewLedger(pages), versions
	return err
}

func (b *books) take(from keyspace.NodeID, report *peerpb.TenantUsageReport) *peerpb.TenantUsageReceipt {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, census := range report.GetCensuses() {
		b.sizes.Take(census)
	}
	receipt := b.ledger.Add(from, report.GetBatches())
	if report != nil {
		report.Reset() // the roster keeps the request
	}
	return receipt
}

// keepBooks charges for storage, and stores the accounts, until the controller stops.
func (c *Controller) keepBooks() {
	var charged time.Time
	for syncx.Sleep(c.ctx, storeInterval) {
		if time.Since(charged) >= chargeInterval && c.books.charge(c.now()) {
			charged = time.Now()
		}
		switch err := c.storeBooks(); {
		case errors.Is(err, metastore.ErrConflict):
			c.stop(err) // the next one reads the pages again
		case err != nil && c.ctx.Err() == nil:
			c.agent.config.Logger.Warn("the tenants' usage could not be stored yet", "error", err)
		}
	}
}

// charge reports whether the sizes were known.
func (b *books) charge(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.sizes.Complete() {
		return false
	}
	b.ledger.Charge(now, maps.Collect(b.sizes.All))
	return true
}

// storeBooks writes the pages side by side, so that they share log entries.
func (c *Controller) storeBooks() error {
	b, state := &c.books, c.currentState()
	b.mu.Lock()
	pages, stored := b.ledger.Unstored(func(node keyspace.NodeID) bool { return !metastore.Removed(state, node) })
	b.mu.Unlock()

	versions, errs := make([]metastore.Version, len(pages)), make([]error, len(pages))
	var writers sync.WaitGroup
	for i, page := range pages {
		writers.Go(func() { versions[i], errs[i] = c.records.SetUsagePage(c.ctx, page, b.versions[page.GetNumber()]) })
	}
	writers.Wait()
	var failure error
	for i, page := range pages {
		if errs[i] == nil {
			b.versions[page.GetNumber()] = versions[i]
		} else if !errors.Is(failure, metastore.ErrConflict) {
			failure = errs[i]
		}
	}
	if failure == nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		stored()
	}
	return failure
}

// stored returns what the planner needs to know of the sizes.
func (b *books) stored() placement.Stored {
	b.mu.Lock()
	defer b.mu.Unlock()
	stored := placement.Stored{Bytes: b.sizes.Bytes(), Partial: !b.sizes.Complete()}
	for _, tenant := range b.sizes.Largest() {
		stored.Largest = append(stored.Largest, placement.TenantBytes{Tenant: tenant, Bytes: b.sizes.Of(tenant).Bytes})
	}
	return stored
}

func (b *books) sizeOf(tenant keyspace.Tenant) usage.Size {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sizes.Of(tenant)
}

// counted reports whether the sizes cover every partition. They do not for a moment
// after a split, or a change of controller.
func (b *books) counted() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sizes.Complete()
}

func (b *books) deleted(tenant keyspace.Tenant, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ledger.Deleted(tenant, now)
}

// Usage is what all tenants have used and hold, at one moment.
type Usage struct {
	At       time.Time
	Accounts map[keyspace.Tenant]usage.Account
	Sizes    map[keyspace.Tenant]usage.Size
	// Complete says that Sizes covers every partition.
	Complete bool
}

// Usage waits a little for the nodes' next reports, so that a caller finds what it has just
// done, and for the partitions that have not been counted.
func (c *Controller) Usage(ctx context.Context) (Usage, error) {
	if err := c.awaitWarm(ctx); err != nil {
		return Usage{}, err
	}
	for began := time.Now(); (!c.heardSince(began) || !c.books.counted()) && time.Since(began) < countPatience && syncx.Sleep(ctx, hurry); {
	}
	b := &c.books
	b.mu.Lock()
	defer b.mu.Unlock()
	return Usage{At: c.now(), Accounts: b.ledger.Accounts(), Sizes: maps.Collect(b.sizes.All), Complete: b.sizes.Complete()}, nil
}

// heardSince reports whether all members that seem to be there have reported since a moment.
func (c *Controller) heardSince(moment time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !slices.ContainsFunc(c.state.GetMembers(), func(member *peerpb.Member) bool {
		node := keyspace.NodeID(member.GetId())
		return c.roster.reports[node].at.Before(moment) && c.agent.config.Transport.Alive(node)
	})
}
