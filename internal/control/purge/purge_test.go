package purge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// onePartition holds all of a tenant, and clears it only at the epoch that it has.
type onePartition struct {
	epoch  keyspace.Epoch
	clears int
}

func (p *onePartition) Locate(context.Context, keyspace.Address) (keyspace.Route, error) {
	return keyspace.Route{Descriptor: keyspace.Descriptor{Epoch: p.epoch, Range: keyspace.HomesOf("shop")}}, nil
}

func (p *onePartition) ChangeAt(_ context.Context, _ keyspace.Address, r *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	if r.Epoch != uint64(p.epoch) {
		return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_STALE}
	}
	p.epoch, p.clears = p.epoch+1, p.clears+1
	return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_DONE}
}

func TestAJobThatWasTakenOverClearsNothingAfterItsSuccessor(t *testing.T) {
	p, deposed := new(onePartition), errors.New("deposed")
	first := Job{Router: p, Tenant: "shop", Current: func(ctx context.Context) error {
		if p.clears > 0 {
			return deposed
		}
		// It is paused just after it was found to be current, and another does the whole job.
		return Job{Router: p, Tenant: "shop"}.Run(ctx)
	}}
	if err := first.Run(t.Context()); !errors.Is(err, deposed) || p.clears != 1 {
		t.Errorf("got %v after %d clears; want it deposed, after its successor's alone", err, p.clears)
	}
}

// layout is some partitions, which note the tenants of each clear.
type layout struct {
	ranges []keyspace.Range
	mu     sync.Mutex
	clears []string
}

func (l *layout) Locate(_ context.Context, at keyspace.Address) (keyspace.Route, error) {
	i := slices.IndexFunc(l.ranges, func(r keyspace.Range) bool { return r.Contains(at) })
	return keyspace.Route{Descriptor: keyspace.Descriptor{ID: keyspace.PartitionID(i), Range: l.ranges[i]}}, nil
}

func (l *layout) ChangeAt(_ context.Context, _ keyspace.Address, r *peerpb.ChangeRequest) *peerpb.ChangeResponse {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clears = append(l.clears, fmt.Sprintln(r.Partition, r.GetClear().Tenant, r.GetClear().MoreTenants))
	return &peerpb.ChangeResponse{Outcome: peerpb.ChangeResponse_OUTCOME_DONE}
}

func TestEachPartitionIsClearedOnceOfTheTenantsThatItHas(t *testing.T) {
	l, start := new(layout), keyspace.UserRange.Start
	for _, end := range []keyspace.Address{keyspace.Encode("c", 0, []byte("m")), keyspace.Encode("e", 0, nil), keyspace.Encode("f", 0, nil), keyspace.UserRange.End} {
		l.ranges, start = append(l.ranges, keyspace.Range{Start: start, End: end}), end
	}
	err := Job{Router: l, Tenant: "g", More: []keyspace.Tenant{"a", "c", "d"}}.Run(t.Context())
	if slices.Sort(l.clears); err != nil || !slices.Equal(l.clears, []string{"0 a [c]\n", "1 c [d]\n", "3 g []\n"}) {
		t.Errorf("got %v after the clears %q", err, l.clears)
	}
}
