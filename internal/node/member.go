package node

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control/admin"
	"github.com/heatsink-kv/heatsink/internal/control/agent"
	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/control/verify"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/grpcapi"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/work"
	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/data/salt"
	"github.com/heatsink-kv/heatsink/internal/data/watch"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/node/bootstrap"
	"github.com/heatsink-kv/heatsink/internal/node/datadir"
	"github.com/heatsink-kv/heatsink/internal/observe/histogram"
	"github.com/heatsink-kv/heatsink/internal/observe/probe"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// member holds the parts of a node that can be built only once it has an id.
type member struct {
	id        keyspace.NodeID
	version   *version.Active
	clock     *clock.Clock
	files     memberFiles
	transport *transport.Transport
	router    *route.Router
	host      *partition.Host
	gateway   *gateway.Gateway
	watches   *watch.Hub
	salts     *salt.Driver
	jobs      *work.Runner
	agent     *agent.Agent
	admin     *admin.Server
	checker   *verify.Checker

	stalls     histogram.Histogram
	roundTrips probe.RoundTrips
}

// becomeMember builds the member that the stored identity names, and binds its services.
func (n *Node) becomeMember() error {
	identity := n.dir.Identity.Get()
	cluster, id := keyspace.ClusterID(identity.GetClusterId()), keyspace.NodeID(identity.GetNode())
	state, err := agent.LoadState(n.dir.Store)
	if err != nil {
		return err
	}
	if err := version.CheckActive("this node", n.config.build(), metastore.ActiveVersion(state)); err != nil {
		return errors.New(status.Convert(err).Message())
	}
	// The directory gets its label before the member can take a replica.
	files := memberFiles{label: datadir.NewLabelFile(n.dir)}
	if err := errors.Join(agent.MarkDirectory(n.dir.Store, n.config.build(), state), files.label.Update(state)); err != nil {
		return err
	}
	if files.former, err = datadir.OpenFormerStores(n.dir.Store, cluster, n.config.Logger); err != nil {
		return err
	}
	var now *clock.Clock
	if now, files.clock, err = datadir.OpenClock(n.dir.Store, n.config.Seams.Wall, identity.GetFounding()); err != nil {
		return err
	}
	if files.watchdog, err = datadir.OpenWatchdog(n.dir.Store, cluster, id); err != nil {
		return err
	}
	if identity.GetFounding() {
		partition.Found(n.dir.Store, id)
		n.dir.Identity.Update(func(id *peerpb.Identity) { id.Founding = false })
	}
	m := n.startMember(cluster, id, state, now, files)
	n.startRESP(m) // the Admin service needs its runner
	peerpb.RegisterLinksServer(n.services, m.transport)
	peerpb.RegisterControlServer(n.services, m.agent)
	pb.RegisterAdminServer(n.services, m.admin)
	m.host.Register(n.services)
	peerpb.RegisterRestoresServer(n.services, admin.Restores{Server: m.admin})
	m.watchPeers().Register(n.services, m.watches)
	grpcapi.Register(n.services, m.gateway, m.transport)
	n.member.Store(m)
	search := &bootstrap.PeerSearch{
		Cluster: cluster, Join: n.config.Join, Agent: m.agent, Transport: m.transport, Dialer: n.dialer(), Logger: n.config.Logger.With("node", id),
	}
	n.tasks.Go(func() { search.Run(n.serving) })
	n.tasks.Go(func() { n.watchTokens(m.clock) })
	n.tasks.Go(func() { probe.Stalls(n.serving, &m.stalls) })
	n.tasks.Go(func() { m.roundTrips.Run(n.serving, pinger{m.transport}) })
	n.tasks.Go(func() { forgetDeletedTenants(n.serving, metastore.New(m.router), m.gateway.SlowLog()) })
	n.tasks.Go(func() { m.checker.Run(n.serving) })
	n.tasks.Go(func() { files.watchdog.RememberPeers(n.serving, m.agent) })
	n.tasks.Go(func() { m.maintain(n.serving, n.dir.Store, n.stop, n.config.Logger) })
	return nil
}

func (n *Node) startMember(cluster keyspace.ClusterID, id keyspace.NodeID, state *peerpb.ClusterState, now *clock.Clock, files memberFiles) *member {
	config := n.config
	logger := n.redactingLogger(state).With("node", id)
	m := &member{id: id, clock: now, files: files, version: version.NewActive(config.build())}
	m.version.Raise(metastore.ActiveVersion(state))
	incarnation := metastore.Incarnation(state) // a node restarts to change it
	m.transport = transport.New(transport.Config{
		Cluster: cluster, Node: id, Address: config.Advertise, Version: m.version, Clock: now, Logger: logger, DialOptions: n.dialer(), Mistaken: n.mistaken,
		Inspector: files.watchdog, Combine: route.CombineForwarded,
		Incarnation: incarnation, Lost: slicex.Numbers[keyspace.NodeID](state.GetLostNodes()), Fenced: n.fenced,
	})
	m.router = route.New(route.Config{Self: id, Peers: m.transport, Clock: now})
	shortage := new(syncx.Shortage)
	hostConfig := partition.Config{
		Node: id, Store: n.dir.Store, Transport: m.transport, Clock: now, Logger: logger, MemoryBytes: config.MemoryBytes, ChangeAt: m.router.ChangeAt,
		Version: m.version, Fatal: config.fatal, Suspicion: files.watchdog.SavedSuspicion(), Shortage: shortage,
	}
	if reached := config.Seams.Reached; reached != nil {
		hostConfig.Reached = func(point partition.CrashPoint) { reached(string(point)) }
	}
	m.host = partition.Open(hostConfig)
	files.watchdog.Watch(m.host.Quarantine())
	detector, meter := hotspot.NewDetector(rand.Uint64()), new(usage.Meter)
	m.watches = watch.Start(watch.Config{Cluster: cluster, Incarnation: incarnation, Node: id, Replicas: m.watchPeers(), Router: m.router, MemoryBytes: config.MemoryBytes})
	m.gateway = gateway.New(gateway.Config{
		Cluster: cluster, Node: id, Host: m.host, Router: m.router, Transport: m.transport, Clock: now, Detector: detector, Meter: meter, Watches: m.watches,
		Incarnation: incarnation, Version: m.version, MemoryBytes: config.MemoryBytes, CPUWait: config.cpuWait(), Shortage: shortage, Reached: config.Seams.Reached,
	})
	m.salts = salt.Start(salt.Config{Host: m.host, Router: m.router, Clock: now, Logger: logger, Recovered: incarnation > 0, Reached: config.Seams.Reached})
	m.agent = agent.Start(agent.Config{
		Cluster: cluster, Node: id, Address: config.Advertise, Zone: config.Zone, State: state, Keyring: &n.keyring,
		Version: m.version, Store: n.dir.Store, Clock: now, Transport: m.transport, Router: m.router, Host: m.host, Gateway: m.gateway, Detector: detector, Meter: meter, Logger: logger,
		Identify:     n.dialer().Identify,
		Access:       n.accessReport,
		Clients:      func() (int, int) { return m.watches.Status().Count, int(n.respCounts.Connections.Load()) },
		Removed:      n.removed,
		FormerSelves: files.former.List,
		Reached:      config.Seams.Reached,
	})
	verifier := &verify.Verifier{Node: id, Agent: m.agent, Host: m.host, Router: m.router, Transport: m.transport}
	m.checker = verify.NewChecker(verifier)
	m.admin = admin.New(admin.Config{
		Cluster: cluster, Node: id, Agent: m.agent, Host: m.host, Router: m.router, Transport: m.transport, Verifier: verifier, Checker: m.checker,
		Recovery:     n.recovery,
		SlowCalls:    m.gateway.SlowCalls,
		FlushScripts: func(ctx context.Context, tenant keyspace.Tenant) error { return m.jobs.FlushScripts(ctx, tenant) },
		Watchers: func(ctx context.Context, a keyspace.Address) watch.Watchers {
			return m.watchPeers().WatchersOf(ctx, m.watches, a)
		},
	})
	return m
}

func (m *member) watchPeers() watch.Cluster {
	return watch.Cluster{Node: m.id, Host: m.host, Transport: m.transport}
}

// mistaken is called when a member of another cluster has taken this node for one of its own.
// Only a cluster that has never had a second node gives way.
func (n *Node) mistaken(keyspace.ClusterID, keyspace.NodeID) {
	if m := n.member.Load(); m != nil && m.agent.State().GetLastNode() <= 1 && n.serving.Err() == nil {
		n.bootstrap.Contest()
	}
}

// removed stops a node that is no longer a member. It waits a moment first, since the operator
// who removed it may be waiting for the answer through this very node.
func (n *Node) removed() {
	const grace = 500 * time.Millisecond
	if !n.dir.Identity.Get().GetRemoved() {
		n.dir.Identity.Update(func(id *peerpb.Identity) { id.Removed = true })
		n.leaving.Store(true)
		time.AfterFunc(grace, func() { n.stop(n.removedError()) })
	}
}

func (n *Node) removedError() error {
	id := n.dir.Identity.Get()
	if id.GetFenced() {
		return n.fencedError()
	}
	return GoneError{fmt.Errorf("node %d was removed from cluster %s; to bring it back as a new node, start it with --join and a new --data-dir. "+
		"Keep %s until `kvctl status` shows that the cluster is healthy without it",
		id.GetNode(), id.GetClusterId(), n.config.DataDir)}
}

func (m *member) close() {
	m.agent.Close()
	m.salts.Close()
	m.jobs.Close()
	m.watches.Close()
	m.gateway.Close()
	m.router.Close()
	m.host.Close()
	m.transport.Close()
	_ = m.files.watchdog.Save(m.agent) // a failure loses at most a second of what the node knows about its peers
}
