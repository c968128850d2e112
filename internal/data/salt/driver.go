package salt

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// A phase that fails or takes longer than this is begun again at the next look.
	phaseTimeout = 10 * time.Second
	lookInterval = 500 * time.Millisecond
	maxPhases    = 32
)

// The moments at which tests stop a node.
const (
	begun  = "salt/begun"
	opened = "salt/opened"
	asked  = "unsalt/begun"
	sealed = "unsalt/sealed"
	folded = "unsalt/folded"
	shrunk = "unsalt/shrunk"
)

// CrashPoints returns all that Config.Reached may be told of.
func CrashPoints() []string { return []string{begun, opened, asked, sealed, folded, shrunk} }

// Config is the node that a driver works for.
type Config struct {
	Host   *partition.Host
	Router *route.Router
	Clock  *clock.Clock
	Logger *slog.Logger
	// Recovered is set if the cluster has been through a recovery.
	Recovered bool
	// Reached is told of each crash point. Only tests set it.
	Reached func(point string)
}

// Driver finishes the salting or unsalting of each counter whose home its node leads.
type Driver struct {
	config Config
	stop   func()
	audits audits
}

// Start starts a driver.
func Start(config Config) *Driver {
	if config.Reached == nil {
		config.Reached = func(string) {}
	}
	d := &Driver{config: config, audits: audits{passed: map[keyspace.Address]uint64{}}}
	d.stop = syncx.Background(context.Background(), d.run)
	return d
}

// Close stops the driver and waits for it.
func (d *Driver) Close() { d.stop() }

func (d *Driver) run(ctx context.Context) {
	var phases sync.WaitGroup
	defer phases.Wait()
	ticks := time.Tick(lookInterval)
	busy, ended := map[keyspace.Address]bool{}, make(chan keyspace.Address, maxPhases)
	for {
		salts := d.config.Host.Salts()
		d.audits.keepOnly(salts)
		for _, s := range salts {
			wanted := due(s, d.config.Clock.Now()) || d.config.Recovered && d.audits.due(s)
			if busy[s.Address] || len(busy) == maxPhases || !wanted {
				continue
			}
			busy[s.Address] = true
			phases.Go(func() {
				d.attempt(ctx, s)
				ended <- s.Address
			})
		}
		select {
		case address := <-ended:
			delete(busy, address)
		case <-d.config.Host.SaltNews():
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func due(s partition.Salt, now time.Time) bool {
	if s.Phase == peerpb.SaltRecord_PHASE_RESTING {
		return now.After(s.RestUntil)
	}
	return s.Phase != peerpb.SaltRecord_PHASE_SALTED
}

func (d *Driver) attempt(ctx context.Context, s partition.Salt) {
	limited, cancel := context.WithTimeout(ctx, phaseTimeout)
	defer cancel()
	if err := d.finishPhase(limited, s); err != nil {
		d.config.Logger.Debug("a phase of salting will be tried again", "phase", s.Phase, "error", err)
		syncx.Sleep(ctx, lookInterval)
	}
}

// finishPhase does a phase's work at every stripe, and only then advances the home.
func (d *Driver) finishPhase(ctx context.Context, s partition.Salt) error {
	var before, after string
	var atStripes peerpb.SaltingOp_Step
	atHome := new(peerpb.SaltingOp)
	switch s.Phase {
	case peerpb.SaltRecord_PHASE_OPENING:
		before, atStripes, after, atHome.Step = begun, peerpb.SaltingOp_STEP_OPEN, opened, peerpb.SaltingOp_STEP_OPENED
	case peerpb.SaltRecord_PHASE_SALTED:
		return d.audit(ctx, s)
	case peerpb.SaltRecord_PHASE_SEALING:
		before, atStripes, after, atHome.Step = asked, peerpb.SaltingOp_STEP_SEAL, sealed, peerpb.SaltingOp_STEP_FOLD
	case peerpb.SaltRecord_PHASE_FOLDED:
		before, atStripes, after, atHome.Step = folded, peerpb.SaltingOp_STEP_SHRINK, shrunk, peerpb.SaltingOp_STEP_SHRUNK
	default:
		return route.Err(d.step(ctx, s, s.Address.Lane(), &peerpb.SaltingOp{Step: peerpb.SaltingOp_STEP_FORGET}))
	}
	d.config.Reached(before)
	results := make([]*pb.Result, s.Stripes)
	var steps errgroup.Group
	for i := range results {
		steps.Go(func() error {
			results[i] = d.step(ctx, s, keyspace.FirstStripe+keyspace.Lane(i), &peerpb.SaltingOp{Step: atStripes})
			// A stripe that is past sealing adds nothing. Either the home has folded it, and ignores
			// this driver, or a recovery has lost that fold.
			if results[i].Code == pb.Code_CODE_STRIPE_CLOSED {
				return nil
			}
			return route.Err(results[i])
		})
	}
	if err := steps.Wait(); err != nil {
		return err
	}
	d.config.Reached(after)
	for _, result := range results { // only the results of a seal hold a sum
		atHome.Sum, atHome.Adds = atHome.Sum+result.Number, atHome.Adds+result.Version
	}
	return route.Err(d.step(ctx, s, s.Address.Lane(), atHome))
}

func (d *Driver) step(ctx context.Context, s partition.Salt, lane keyspace.Lane, step *peerpb.SaltingOp) *pb.Result {
	tenant, _, key := s.Address.Decode()
	return d.config.Router.DoAt(ctx, &peerpb.Op{
		Kind: pb.Kind_KIND_SALTING, Tenant: string(tenant), Lane: uint32(lane), Key: key, Generation: s.Generation, Salting: step, Counted: true,
	})
}
