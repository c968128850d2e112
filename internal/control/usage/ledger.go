package usage

import (
	"hash/crc32"
	"maps"
	"time"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// The system partition writes one record at a time, so a batch cannot be stored atomically. Instead
// each page of accounts also records the last batch of each node that it includes. A node sends its
// batches in order, and sends them again to each new controller until all pages are stored. The pages
// that a crash has left behind then catch up, and the others ignore the batch.

const (
	// pageCount and the hash that picks a page are part of the disk format.
	pageCount = 64
	// pageAccounts keeps a page well below the limit of a value.
	pageAccounts = 2048
	// retention is how long an account outlasts its tenant's last use and last key.
	retention = 90 * 24 * time.Hour
)

// Account is what a tenant has used since the account was opened.
type Account struct {
	Counts
	ByteHours float64
	Opened    time.Time
	// Written is a time shortly before the tenant's last write, unless the tenant has been deleted since.
	Written       time.Time
	used, deleted time.Time
}

// Ledger is the accounts of all tenants. It is not safe for concurrent use.
type Ledger struct {
	pages            [pageCount]page
	received, stored map[keyspace.NodeID]sequence
}

type page struct {
	accounts map[keyspace.Tenant]*Account
	// marks is the last batch of each node that the accounts include.
	marks   map[keyspace.NodeID]sequence
	charged time.Time
	// changes counts the changes of the page, and stored is the count that the system partition has.
	changes, stored uint64
}

// NewLedger goes on from the pages that were stored.
func NewLedger(stored []*peerpb.UsagePage) *Ledger {
	l := &Ledger{received: map[keyspace.NodeID]sequence{}, stored: map[keyspace.NodeID]sequence{}}
	for i := range l.pages {
		l.pages[i] = page{accounts: map[keyspace.Tenant]*Account{}, marks: map[keyspace.NodeID]sequence{}}
	}
	for _, record := range stored {
		p := &l.pages[record.GetNumber()%pageCount]
		for node, mark := range record.GetMarks() {
			p.marks[keyspace.NodeID(node)] = sequence(mark)
		}
		p.charged = fromNanos(record.GetCharged())
		for _, a := range record.GetAccounts() {
			p.accounts[keyspace.Tenant(a.GetCounts().GetTenant())] = &Account{
				Counts: countsFrom(a.GetCounts()), ByteHours: a.GetByteHours(), Opened: time.Unix(a.GetOpened(), 0), used: time.Unix(a.GetUsed(), 0),
				Written: fromNanos(a.GetWritten()), deleted: fromNanos(a.GetDeleted()),
			}
		}
	}
	return l
}

func (l *Ledger) page(tenant keyspace.Tenant) *page {
	return &l.pages[crc32.ChecksumIEEE([]byte(tenant))%pageCount]
}

// open returns a tenant's account for changing or, if the page is full, the account of Others.
func (p *page) open(tenant keyspace.Tenant, now time.Time) *Account {
	if p.accounts[tenant] == nil && len(p.accounts) >= pageAccounts {
		tenant = Others
	}
	if p.accounts[tenant] == nil {
		p.accounts[tenant] = &Account{Opened: now}
	}
	p.changes++
	p.accounts[tenant].used = now
	return p.accounts[tenant]
}

// Add counts those of a node's batches that it has not seen yet, and returns the node's receipt.
func (l *Ledger) Add(node keyspace.NodeID, batches []*peerpb.UsageBatch) *peerpb.TenantUsageReceipt {
	for _, batch := range batches {
		since, touched := time.Unix(0, batch.GetSince()), map[*page]bool{}
		for _, row := range batch.GetTenants() {
			tenant := keyspace.Tenant(row.GetTenant())
			if p := l.page(tenant); sequenceOf(batch) > p.marks[node] {
				p.open(tenant, since).add(countsFrom(row), since)
				touched[p] = true
			}
		}
		for p := range touched {
			p.marks[node] = sequenceOf(batch)
		}
		l.received[node] = max(l.received[node], sequenceOf(batch))
	}
	return &peerpb.TenantUsageReceipt{Received: uint64(l.received[node]), Stored: uint64(l.stored[node])}
}

func (a *Account) add(counts Counts, since time.Time) {
	a.Counts = a.plus(counts)
	if counts.Writes+counts.Restored > 0 && since.After(a.deleted) && since.After(a.Written) {
		a.Written = since
	}
}

// Charge bills the tenants for having held their sizes since the last call, and closes the
// accounts that are past their retention.
func (l *Ledger) Charge(now time.Time, sizes map[keyspace.Tenant]Size) {
	for tenant, size := range sizes {
		p := l.page(tenant)
		if a := p.open(tenant, now); !p.charged.IsZero() {
			a.ByteHours += float64(size.Bytes) * max(now.Sub(p.charged), 0).Hours()
		}
	}
	for i := range l.pages {
		p := &l.pages[i]
		if now.After(p.charged) || p.charged.Sub(now) > clock.MaxSkew { // the clock may have been set back
			p.charged = now
		}
		before := len(p.accounts)
		maps.DeleteFunc(p.accounts, func(_ keyspace.Tenant, a *Account) bool { return now.Sub(a.used) > retention })
		// A page with accounts is stored even if none of its tenants has keys. Otherwise, after a restart, a
		// tenant that had since got some would be charged from long before.
		if before > 0 {
			p.changes++
		}
	}
}

// Deleted notes that a tenant's keys are gone. Its totals stay. It opens an account if
// need be, since the batch with the tenant's first writes may be yet to come.
func (l *Ledger) Deleted(tenant keyspace.Tenant, now time.Time) {
	a := l.page(tenant).open(tenant, now)
	a.Written, a.deleted = time.Time{}, now
}

// Accounts returns a copy of all accounts that are not blank.
func (l *Ledger) Accounts() map[keyspace.Tenant]Account {
	all := map[keyspace.Tenant]Account{}
	for i := range l.pages {
		for tenant, a := range l.pages[i].accounts {
			if a.Counts == (Counts{}) && a.ByteHours == 0 {
				continue
			}
			sum := *a
			if other, ok := all[tenant]; ok { // each page has its own Others
				sum.Counts, sum.ByteHours = sum.plus(other.Counts), sum.ByteHours+other.ByteHours
				if other.Opened.Before(sum.Opened) {
					sum.Opened = other.Opened
				}
			}
			all[tenant] = sum
		}
	}
	return all
}

// Unstored returns the pages that have changed, and a function to call once all of them are stored. It
// forgets the nodes that are no longer members, whose batches must therefore not be added again.
func (l *Ledger) Unstored(isMember func(keyspace.NodeID) bool) (records []*peerpb.UsagePage, stored func()) {
	hasLeft := func(node keyspace.NodeID, _ sequence) bool { return !isMember(node) }
	maps.DeleteFunc(l.received, hasLeft)
	received := maps.Clone(l.received)
	var changes [pageCount]uint64
	for i := range l.pages {
		p := &l.pages[i]
		if changes[i] = p.changes; p.changes != p.stored {
			maps.DeleteFunc(p.marks, hasLeft)
			records = append(records, p.proto(i))
		}
	}
	return records, func() {
		l.stored = received
		for i := range l.pages {
			l.pages[i].stored = changes[i]
		}
	}
}

func (p *page) proto(number int) *peerpb.UsagePage {
	record := &peerpb.UsagePage{Number: uint32(number), Marks: map[uint64]uint64{}, Charged: toNanos(p.charged)}
	for node, mark := range p.marks {
		record.Marks[uint64(node)] = uint64(mark)
	}
	for tenant, a := range p.accounts {
		record.Accounts = append(record.Accounts, &peerpb.UsageAccount{
			Counts: a.proto(tenant), ByteHours: a.ByteHours, Opened: a.Opened.Unix(), Used: a.used.Unix(), Written: toNanos(a.Written), Deleted: toNanos(a.deleted),
		})
	}
	return record
}

func toNanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func fromNanos(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}
