package node

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"time"

	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/control"
	"github.com/heatsink-kv/heatsink/internal/control/admin"
	"github.com/heatsink-kv/heatsink/internal/control/usage"
	"github.com/heatsink-kv/heatsink/internal/data/gateway"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/data/salt"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// member is the parts of a node that need its id.
type member struct {
	id        keyspace.NodeID
	version   *version.Active
	clock     *clock.Clock
	trust     *trust
	transport *transport.Transport
	router    *route.Router
	host      *partition.Host
	gateway   *gateway.Gateway
	salts     *salt.Driver
	agent     *control.Agent
	admin     *admin.Server
}

// becomeMember builds those parts, for the identity on disk, and binds their
// services.
func (n *Node) becomeMember() error {
	identity := n.identity.get()
	cluster, id := keyspace.ClusterID(identity.GetClusterId()), keyspace.NodeID(identity.GetNode())
	state, err := control.LoadState(n.store)
	if err != nil {
		return err
	}
	if err := version.CheckActive("this node", n.config.build(), control.ActiveVersion(state)); err != nil {
		return errors.New(status.Convert(err).Message())
	}
	if err := errors.Join(control.MarkDirectory(n.store, n.config.build(), state), n.openPast(state)); err != nil {
		return err
	}
	keeper, err := openClock(n.store, n.config.Seams.Wall, identity.GetFounding())
	if err != nil {
		return err
	}
	trust, err := openTrust(n.store, cluster, id)
	if err != nil {
		return err
	}
	if identity.GetFounding() {
		partition.Found(n.store, id)
		n.identity.update(func(id *peerpb.Identity) { id.Founding = false })
	}
	m := n.startMember(cluster, id, state, keeper.clock, trust)
	peerpb.RegisterLinksServer(n.services, m.transport)
	peerpb.RegisterControlServer(n.services, m.agent)
	pb.RegisterAdminServer(n.services, m.admin)
	m.host.Register(n.services)
	m.gateway.Register(n.services)
	n.member.Store(m)
	search := &peerSearch{cluster: cluster, join: n.config.Join, member: m, identify: n.identify, logger: n.config.Logger.With("node", id)}
	n.tasks.Go(func() { search.run(n.serving) })
	n.tasks.Go(func() { m.admin.Scrub(n.serving) })
	n.tasks.Go(func() { trust.rememberPeers(n.serving, m) })
	n.tasks.Go(func() { n.upkeep(m, keeper) })
	return nil
}

func (n *Node) startMember(cluster keyspace.ClusterID, id keyspace.NodeID, state *peerpb.ClusterState, now *clock.Clock, trust *trust) *member {
	config := n.config
	logger := n.redactingLogger(state).With("node", id)
	m := &member{id: id, clock: now, trust: trust, version: version.NewActive(config.build())}
	m.version.Raise(control.ActiveVersion(state))
	m.transport = transport.New(transport.Config{
		Cluster: cluster, Node: id, Address: config.Advertise, Version: m.version, Clock: now, Logger: logger, DialOptions: n.dialOptions(), Mistaken: n.mistaken,
		Inspector: trust,
	})
	m.router = route.New(route.Config{Self: id, Peers: m.transport, Clock: now})
	hostConfig := partition.Config{
		Node: id, Store: n.store, Transport: m.transport, Clock: now, Logger: logger, MemoryBytes: config.MemoryBytes, ChangeAt: m.router.ChangeAt,
		Version: m.version, Fatal: n.fatal, Suspicion: trust.saved.Suspicion,
	}
	if reached := config.Seams.Reached; reached != nil {
		hostConfig.Reached = func(point partition.CrashPoint) { reached(string(point)) }
	}
	m.host = partition.Open(hostConfig)
	trust.quarantine = m.host.Quarantine()
	detector, meter := hotspot.NewDetector(rand.Uint64()), new(usage.Meter)
	m.gateway = gateway.New(gateway.Config{
		Cluster: cluster, Node: id, Host: m.host, Router: m.router, Transport: m.transport, Clock: now, Detector: detector, Meter: meter,
		MemoryBytes: config.MemoryBytes,
	})
	m.salts = salt.Start(salt.Config{Host: m.host, Router: m.router, Clock: now, Logger: logger, Reached: config.Seams.Reached})
	m.agent = control.Start(control.Config{
		Cluster: cluster, Node: id, Address: config.Advertise, Zone: config.Zone, State: state, Keyring: &n.keyring,
		Version: m.version, Store: n.store, Clock: now, Transport: m.transport, Router: m.router, Host: m.host, Gateway: m.gateway, Detector: detector, Meter: meter, Logger: logger,
		Identify: func(ctx context.Context, address string) (*peerpb.IdentifyResponse, error) {
			return n.identify(ctx, address)
		},
		Removed:      n.removed,
		FormerSelves: n.formerSelves,
		Reached:      config.Seams.Reached,
	})
	m.admin = admin.New(admin.Config{Cluster: cluster, Node: id, Agent: m.agent, Host: m.host, Router: m.router, Transport: m.transport})
	return m
}

// fatal ends the process at once, because it could not go on without doing harm.
func (n *Node) fatal(err error) {
	if n.config.Seams.Fatal != nil {
		n.config.Seams.Fatal(err)
	}
	n.config.Logger.Error("this node stops", "error", err)
	os.Exit(1)
}

// removed stops the node after a moment, since the operator who removed it may be
// waiting for the answer through this very node.
func (n *Node) removed() {
	const lastWords = 500 * time.Millisecond
	if !n.identity.get().GetRemoved() {
		n.identity.update(func(id *peerpb.Identity) { id.Removed = true })
		n.leaving.Store(true)
		time.AfterFunc(lastWords, func() { n.stop(n.removedError()) })
	}
}

func (m *member) close() {
	m.agent.Close()
	m.salts.Close()
	m.gateway.Close()
	m.router.Close()
	m.host.Close()
	m.transport.Close()
	_ = m.trust.save(m) // if not, the node remembers a second less
}
