package metastore

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestEventsAreChosenBySequenceTimeAndTenant(t *testing.T) {
	records, noon := newRecords(), time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	journal := &Journal{records: records, kept: KeptEvents}
	for i, event := range []*pb.Event{
		{Tenant: "shop"}, {Tenant: "acme"}, {}, {Start: []byte(keyspace.Encode("b", 0, nil)), End: []byte(keyspace.UserRange.End)}, {Tenant: "shop"}, {},
	} {
		event.Time = timestamppb.New(noon.Add(time.Duration(i) * time.Hour))
		if err := journal.Append(t.Context(), Event{Event: event}, version.LongHistory); err != nil {
			t.Fatal(err)
		}
	}
	for _, test := range []struct {
		query  EventQuery
		want   []uint64
		newest uint64
	}{
		{EventQuery{}, []uint64{1, 2, 3, 4, 5, 6}, 6},
		{EventQuery{Limit: 5}, []uint64{2, 3, 4, 5, 6}, 6},
		{EventQuery{Before: 5, Limit: 2}, []uint64{3, 4}, 4},
		{EventQuery{Before: 1}, nil, 0},
		{EventQuery{After: 4, Before: 3}, nil, 4},
		{EventQuery{Since: noon.Add(3 * time.Hour)}, []uint64{4, 5, 6}, 6},
		{EventQuery{Tenant: "shop"}, []uint64{1, 4, 5}, 6},
		{EventQuery{Tenant: "acme", Limit: 1}, []uint64{2}, 6},
		{EventQuery{Tenant: "acme", After: 2}, nil, 6},
	} {
		events, newest, err := records.FindEvents(t.Context(), test.query)
		if got := slicex.Map(events, Event.GetSequence); err != nil || !slices.Equal(got, test.want) || newest != test.newest {
			t.Errorf("%+v gives %v up to %d (error: %v); want %v up to %d", test.query, got, newest, err, test.want, test.newest)
		}
		pages, newest, err := records.EventPages(t.Context(), test.query, 2)
		var paged []uint64
		for _, page := range pages {
			events, _, err := records.FindEvents(t.Context(), page)
			if err != nil || len(events) > 2 {
				t.Errorf("page %+v has %d events (error: %v)", page, len(events), err)
			}
			paged = append(paged, slicex.Map(events, Event.GetSequence)...)
		}
		if err != nil || !slices.Equal(paged, test.want) || newest != test.newest {
			t.Errorf("the pages of %+v give %v up to %d (error: %v); want %v up to %d", test.query, paged, newest, err, test.want, test.newest)
		}
	}
}

func TestMoreEventsAreKeptOnlyOnceNoOlderNodeCanAppend(t *testing.T) {
	for active, want := range map[version.Protocol]int{version.First: 1, version.LongHistory: 2} {
		records := newRecords()
		for _, last := range []uint64{0, keptAtFirst} {
			if err := (&Journal{records: records, kept: KeptEvents, last: last}).Append(t.Context(), Event{Event: new(pb.Event)}, active); err != nil {
				t.Fatal(err)
			}
		}
		if events, err := records.Events(t.Context(), 0, 0); err != nil || len(events) != want {
			t.Errorf("protocol %d keeps %v (error: %v)", active, events, err)
		}
	}
}

func TestEventsFromBeforeARecoveryGoOnceTheLogIsFullAgain(t *testing.T) {
	const jump = 1_000_000_000
	records := newRecords()
	appends := func(journal *Journal, n int, want ...uint64) {
		t.Helper()
		for range n {
			if err := journal.Append(t.Context(), Event{Event: new(pb.Event)}, version.LongHistory); err != nil {
				t.Fatal(err)
			}
		}
		events, err := records.Events(t.Context(), 0, 0)
		if got := slicex.Map(events, Event.GetSequence); err != nil || !slices.Equal(got, want) {
			t.Fatalf("the log has %v (error: %v); want %v", got, err, want)
		}
	}
	appends(&Journal{records: records, kept: 3}, 4, 2, 3, 4)
	recovered := &Journal{records: records, kept: 3, last: jump}
	appends(recovered, 3, 2, 3, 4, jump+1, jump+2, jump+3)
	appends(recovered, 2, jump+3, jump+4, jump+5)
}
