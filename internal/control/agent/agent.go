// Package agent is each member's part of the control plane. The Agent reports to the controller,
// and applies the cluster state and the routes that come back. While its node leads the system
// partition, it also runs the controller.
//
// Reads and writes never wait for this package: each node keeps on its own disk all that it needs
// from here. The agent decides nothing about the cluster; the controller does.
package agent

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/settings"
	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition"
	"github.com/heatsink-kv/heatsink/placement"
	"github.com/heatsink-kv/heatsink/storage"
)

// fastInterval is the interval of the agent's loops while it lacks a controller or a leader.
const fastInterval = 50 * time.Millisecond

// Config describes the node that an agent works for.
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
	// Access describes the node's callers, for its reports.
	Access func() *peerpb.AccessReport
	// Clients counts the open watches, and the open connections of the Redis protocol.
	Clients func() (watchers, connections int)
	// Removed is told that the node is no longer a member.
	Removed func()
	// FormerSelves lists the members that the node was, whose damaged stores it keeps.
	FormerSelves func() []*peerpb.FormerSelf
	// Reached is called at each crash point. Only fault tests set it.
	Reached func(point string)
}

// Agent connects one member to the controller. It is safe for concurrent use.
type Agent struct {
	peerpb.UnimplementedControlServer
	config  Config
	records metastore.Records
	usage   *usageReporter
	started time.Time
	asked   syncx.Signal // raised when the controller wants a report
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	adopting sync.Mutex // keeps the order in which states are applied
	state    atomic.Pointer[peerpb.ClusterState]

	settings atomic.Pointer[settings.Settings] // those in state

	controller atomic.Pointer[controller.Controller] // nil unless this node runs it
	contact    atomic.Pointer[Contact]               // nil while the controller is not known
	ready      atomic.Bool
	leaving    atomic.Bool
}

// Start applies the state that the node has kept, and begins to report.
func Start(config Config) *Agent {
	a := &Agent{config: config, records: metastore.New(config.Router), usage: newUsageReporter(config), started: time.Now(), asked: syncx.NewSignal()}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.state.Store(config.State)
	a.apply(config.State)
	config.Gateway.Admitter().Quotas().SetControllerCount(a.tenantSize)
	a.workers.Go((&reporter{agent: a}).run)
	a.workers.Go(a.supervise)
	a.workers.Go(func() { a.usage.run(a.ctx, a.InTouch) })
	a.workers.Go(a.watchReadiness)
	return a
}

// Close stops the agent and any controller, and waits for them.
func (a *Agent) Close() {
	a.cancel()
	a.workers.Wait()
}

// Controller returns the controller if this node runs it, and otherwise nil.
func (a *Agent) Controller() *controller.Controller { return a.controller.Load() }

// tenantSize tells the node's storage quotas how much a tenant stores. It knows that only if this
// node runs the controller.
func (a *Agent) tenantSize(tenant keyspace.Tenant) (sizeBytes int64, known bool) {
	if c := a.Controller(); c != nil {
		return c.Usage.SizeOf(tenant)
	}
	return 0, false
}

// Overview returns what this node knows about the cluster without the controller. It has no load.
func (a *Agent) Overview() *controller.Overview {
	o := &controller.Overview{State: a.State(), Reports: map[keyspace.NodeID]*peerpb.ReportRequest{a.config.Node: a.baseReport()}}
	o.Now, o.Load = a.config.Clock.Now(), new(hotspot.View)
	for _, member := range o.State.GetMembers() {
		node := placement.Node{ID: keyspace.NodeID(member.GetId()), Zone: member.GetZone(), Draining: member.GetDraining() || member.GetRemoving()}
		switch {
		case a.config.Transport.Alive(node.ID):
		case member.GetDead():
			node.Liveness = placement.Dead
		default:
			node.Liveness = placement.Down
		}
		o.Nodes = append(o.Nodes, node)
	}
	for _, route := range a.config.Router.Directory() {
		if local, ok := a.localRoute(route.Range.Start); ok && local.ID == route.ID {
			route.Leader = local.Leader
		}
		o.Partitions = append(o.Partitions, placement.Partition{Route: route})
	}
	return o
}
