package purge

import (
	"context"
	"errors"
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
