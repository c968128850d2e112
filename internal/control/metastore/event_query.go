package metastore

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// eventDisorder is how much earlier an event's time may be than that of one stored before it.
const eventDisorder = time.Minute

// EventQuery chooses events. A field that is zero rules none out.
type EventQuery struct {
	// After and Before are sequence numbers, and are themselves left out.
	After, Before uint64
	Since         time.Time
	// Tenant chooses the events about a tenant, its keys, or a partition that held some of its range.
	Tenant keyspace.Tenant
	// Limit keeps only the newest so many.
	Limit int
}

func (q EventQuery) matches(event Event) bool {
	switch {
	case event.GetTime().AsTime().Before(q.Since):
		return false
	case q.Tenant == "" || event.GetTenant() != "":
		return q.Tenant == "" || keyspace.Tenant(event.GetTenant()) == q.Tenant
	}
	return keyspace.TenantRange(q.Tenant).Overlaps(keyspace.Range{Start: keyspace.Address(event.GetStart()), End: keyspace.Address(event.GetEnd())})
}

var errEnough = errors.New("no further event is wanted")

// FindEvents returns the events that a query chooses, oldest first. It also returns the highest sequence
// number that it came across, or else q.After, from which a reader who follows the events goes on.
func (r Records) FindEvents(ctx context.Context, q EventQuery) (events []Event, newest uint64, err error) {
	if newest, err = r.walkBack(ctx, q, func(event Event) { events = append(events, event) }); err != nil {
		return nil, newest, err
	}
	slices.Reverse(events)
	return events, newest, nil
}

// EventPages is FindEvents for a reader who cannot hold all the events at once. In their place it returns
// queries, oldest first, each of which chooses up to size of them.
func (r Records) EventPages(ctx context.Context, q EventQuery, size int) (pages []EventQuery, newest uint64, err error) {
	chosen := 0
	newest, err = r.walkBack(ctx, q, func(event Event) {
		if chosen%size == 0 {
			pages = append(pages, EventQuery{Before: event.GetSequence() + 1, Since: q.Since, Tenant: q.Tenant})
		}
		chosen++
		pages[len(pages)-1].After = event.GetSequence() - 1
	})
	if err != nil {
		return nil, newest, err
	}
	slices.Reverse(pages)
	return pages, newest, nil
}

// walkBack passes the events that a query chooses to use, newest first. It returns what FindEvents calls newest.
func (r Records) walkBack(ctx context.Context, q EventQuery, use func(Event)) (newest uint64, err error) {
	if newest = q.After; q.After == math.MaxUint64 || q.Before != 0 && q.Before <= q.After+1 {
		return newest, nil
	}
	scan := under(eventPrefix)
	scan.Start, scan.Reverse = []byte(numbered(eventPrefix, q.After+1)), true
	if q.Before != 0 {
		scan.End = []byte(numbered(eventPrefix, q.Before))
	}
	if q.Tenant == "" && q.Since.IsZero() && q.Limit <= operation.MaxScanItems {
		scan.Limit = q.Limit
	}
	chosen := 0
	err = each(ctx, r, scan, func(record *peerpb.EventRecord, entry *pb.Entry) error {
		event, err := eventFrom(record, entry)
		if err != nil {
			return err
		}
		if newest = max(newest, event.GetSequence()); q.matches(event) {
			use(event)
			chosen++
		}
		if q.Limit > 0 && chosen == q.Limit || event.GetTime().AsTime().Add(eventDisorder).Before(q.Since) {
			return errEnough
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return q.After, err
	}
	return newest, nil
}
