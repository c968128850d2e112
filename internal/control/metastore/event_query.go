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
	if newest = q.After; q.After == math.MaxUint64 || q.Before != 0 && q.Before <= q.After+1 {
		return nil, newest, nil
	}
	scan := under(eventPrefix)
	scan.Start, scan.Reverse = []byte(numbered(eventPrefix, q.After+1)), true
	if q.Before != 0 {
		scan.End = []byte(numbered(eventPrefix, q.Before))
	}
	if q.Tenant == "" && q.Since.IsZero() && q.Limit <= operation.MaxScanItems {
		scan.Limit = q.Limit
	}
	err = each(ctx, r, scan, func(record *peerpb.EventRecord, entry *pb.Entry) error {
		event, err := eventFrom(record, entry)
		if err != nil {
			return err
		}
		if newest = max(newest, event.GetSequence()); q.matches(event) {
			events = append(events, event)
		}
		if q.Limit > 0 && len(events) == q.Limit || event.GetTime().AsTime().Add(eventDisorder).Before(q.Since) {
			return errEnough
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return nil, q.After, err
	}
	slices.Reverse(events)
	return events, newest, nil
}
