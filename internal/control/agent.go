// Package control is the cluster's control plane. Every member runs an Agent, which
// reports to the controller and applies what comes back. On the leader of the
// system partition, the Agent also runs the Controller, which keeps the cluster's
// records and gives placement's loop its picture.
//
// The data path never waits for this package: each node has on its own disk all
// that it needs from here.
package control

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition"
	"github.com/heatsink-kv/heatsink/storage"
)

// hurry is the interval of an agent's rounds while something is missing.
const hurry = 50 * time.Millisecond

// Config is the node that an agent works for.
type Config struct {
	Cluster       keyspace.ClusterID
	Node          keyspace.NodeID
	Address, Zone string
	// State is what LoadState returned.
	State *peerpb.ClusterState

	Version   *version.Active
	Store     *storage.Store
	Clock     *clock.Clock
	Transport *transport.Transport
	Router    *route.Router
	Host      *partition.Host
	Gateway   *gateway.Gateway
	Detector  *hotspot.Detector
	Meter     *usage.Meter
	Keyring   *auth.Keyring
	Logger    *slog.Logger

	// Identify asks whoever listens at an address who it is.
	Identify func(ctx context.Context, address string) (*peerpb.IdentifyResponse, error)
	// Removed is told that the node is no longer a member.
	Removed func()
	// FormerSelves lists the members that the node was, whose damaged stores it keeps.
	FormerSelves func() []*peerpb.FormerSelf
	// Reached is nil but in fault tests.
	Reached func(point string)
}

// Agent is safe for concurrent use.
type Agent struct {
	peerpb.UnimplementedControlServer
	config  Config
	records metastore.Records
	courier *courier
	started time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	adopting sync.Mutex // keeps the order in which states are applied
	state    atomic.Pointer[peerpb.ClusterState]

	controller atomic.Pointer[Controller] // nil unless this node runs it
	contact    atomic.Pointer[Contact]    // nil while the controller is not known
	ready      atomic.Bool
	leaving    atomic.Bool
}

// Start applies the state that the node has kept, and begins to report.
func Start(config Config) *Agent {
	a := &Agent{config: config, records: metastore.New(config.Router), courier: newCourier(config), started: time.Now()}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.state.Store(config.State)
	a.apply(config.State)
	config.Gateway.Admitter().Quotas().SetCensus(a.censusOf)
	a.workers.Go((&reporter{agent: a}).run)
	a.workers.Go(a.supervise)
	a.workers.Go(a.keepUsage)
	a.workers.Go(a.watchReadiness)
	return a
}

// Close stops the agent and any controller, and waits for them.
func (a *Agent) Close() {
	a.cancel()
	a.workers.Wait()
}

// Controller returns the controller if this node runs it, and otherwise nil.
func (a *Agent) Controller() *Controller { return a.controller.Load() }
