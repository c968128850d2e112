package salt

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// A recovery can leave a salted counter with a stripe that is gone, or that has been folded without
// the home's knowing. No read of such a counter would finish. So in a cluster that has been recovered,
// the driver reads the stripes of each salted counter once, and unsalts it if one is closed.

// audits holds the generation in which each counter's stripes were found to be there.
type audits struct {
	mu     sync.Mutex
	passed map[keyspace.Address]uint64
}

func (a *audits) due(s partition.Salt) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return s.Phase == peerpb.SaltRecord_PHASE_SALTED && a.passed[s.Address] != s.Generation
}

// keepOnly forgets the counters that are not among some.
func (a *audits) keepOnly(salts []partition.Salt) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.passed, func(address keyspace.Address, _ uint64) bool {
		return !slices.ContainsFunc(salts, func(s partition.Salt) bool { return s.Address == address })
	})
}

func (d *Driver) audit(ctx context.Context, s partition.Salt) error {
	read := d.config.Router.AddStripes(ctx, &pb.Entry{Key: []byte(s.Address), Salt: &pb.Salt{Generation: s.Generation, Stripes: uint32(s.Stripes)}})
	if read.Code == pb.Code_CODE_STRIPE_CLOSED {
		read = d.step(ctx, s, s.Address.Lane(), &peerpb.SaltingOp{Step: peerpb.SaltingOp_STEP_UNSALT})
	}
	if err := route.Err(read); err != nil {
		return err
	}
	d.audits.mu.Lock()
	defer d.audits.mu.Unlock()
	d.audits.passed[s.Address] = s.Generation
	return nil
}
