package controller

import (
	"context"
	"errors"
	"log/slog"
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
	// sizeTimeout is how long a listing waits for partitions that have no size estimate yet.
	sizeTimeout = 2 * time.Second
)

// UsageLedger keeps what each tenant has used and how much it stores, and saves the accounts in the system partition.
type UsageLedger struct {
	term    *term
	records metastore.Records
	view    *view
	logger  *slog.Logger
	// askForReports is raised to have every node report now.
	askForReports syncx.Signal
	// versions holds the version of each stored page. The goroutine that calls run owns it.
	versions map[uint32]metastore.Version

	mu       sync.Mutex // no other lock is taken under it
	accounts *usage.Ledger
	sizes    usage.Sizes
}

func (u *UsageLedger) open() error {
	pages, versions, err := u.records.UsagePages(u.term.ctx)
	u.accounts, u.versions = usage.NewLedger(pages), versions
	return err
}

// take adds a node's report, and returns the receipt for it.
func (u *UsageLedger) take(from keyspace.NodeID, report *peerpb.TenantUsageReport) *peerpb.TenantUsageReceipt {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, estimate := range report.GetSizeEstimates() {
		u.sizes.Take(estimate)
	}
	receipt := u.accounts.Add(from, report.GetBatches())
	if report != nil {
		report.Reset() // the view keeps the rest of the request, and needs none of this
	}
	return receipt
}

// run charges for storage and saves the accounts, until the controller stops.
func (u *UsageLedger) run() {
	var charged time.Time
	for syncx.Sleep(u.term.ctx, storeInterval) {
		if time.Since(charged) >= chargeInterval && u.charge(u.term.now()) {
			charged = time.Now()
		}
		switch err := u.save(); {
		case errors.Is(err, metastore.ErrConflict):
			u.term.stop(err) // the next controller reads the pages again
		case err != nil && u.term.ctx.Err() == nil:
			u.logger.Warn("the tenants' usage could not be stored yet", "error", err)
		}
	}
}

// charge bills each tenant for what it stores. It does nothing, and returns false, unless all sizes are known.
func (u *UsageLedger) charge(now time.Time) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.sizes.Complete() {
		return false
	}
	u.accounts.Charge(now, u.sizes.All())
	return true
}

// save writes the pages that have changed. It writes them concurrently, so that they share log entries.
func (u *UsageLedger) save() error {
	state := u.view.currentState()
	u.mu.Lock()
	pages, stored := u.accounts.Unstored(func(node keyspace.NodeID) bool { return !metastore.Removed(state, node) })
	u.mu.Unlock()

	versions, errs := make([]metastore.Version, len(pages)), make([]error, len(pages))
	var writers sync.WaitGroup
	for i, page := range pages {
		writers.Go(func() { versions[i], errs[i] = u.records.SetUsagePage(u.term.ctx, page, u.versions[page.GetNumber()]) })
	}
	writers.Wait()
	for i, page := range pages {
		if errs[i] == nil {
			u.versions[page.GetNumber()] = versions[i]
		}
	}
	failure := errors.Join(errs...)
	if failure == nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		stored()
	}
	return failure
}

// stored returns what the planner needs to know of the sizes.
func (u *UsageLedger) stored() placement.Stored {
	u.mu.Lock()
	defer u.mu.Unlock()
	stored := placement.Stored{Bytes: u.sizes.Bytes(), Partial: !u.sizes.Complete()}
	for _, tenant := range u.sizes.Largest() {
		stored.Largest = append(stored.Largest, placement.TenantBytes{Tenant: tenant, Bytes: u.sizes.Of(tenant).Bytes})
	}
	return stored
}

func (u *UsageLedger) sizeOf(tenant keyspace.Tenant) usage.Size {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.sizes.Of(tenant)
}

// counted reports whether every partition has a size estimate. For a moment after a split or a
// change of controller, some have none.
func (u *UsageLedger) counted() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.sizes.Complete()
}

func (u *UsageLedger) deleted(tenant keyspace.Tenant, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.accounts.Deleted(tenant, now)
}

// SizeOf returns how much a tenant stores, and whether every partition has a size estimate.
func (u *UsageLedger) SizeOf(tenant keyspace.Tenant) (sizeBytes int64, known bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.sizes.Of(tenant).Bytes, u.sizes.Complete()
}

// Usage is what all tenants have used and hold, at one moment.
type Usage struct {
	At       time.Time
	Accounts map[keyspace.Tenant]usage.Account
	Sizes    map[keyspace.Tenant]usage.Size
	// Complete says that Sizes covers every partition.
	Complete bool
}

// Read returns the usage of all tenants. It waits briefly for the nodes' next reports, so that a
// caller finds what it has just done, and for the partitions that have no size estimate yet.
func (u *UsageLedger) Read(ctx context.Context) (Usage, error) {
	if err := u.term.awaitWarm(ctx); err != nil {
		return Usage{}, err
	}
	began := time.Now()
	u.askForReports.Raise()
	u.term.await(ctx, sizeTimeout, func() bool { return u.view.allReportedSince(began) && u.counted() })
	u.mu.Lock()
	defer u.mu.Unlock()
	return Usage{At: u.term.now(), Accounts: u.accounts.Accounts(), Sizes: u.sizes.All(), Complete: u.sizes.Complete()}, nil
}
