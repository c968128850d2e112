// Package transport connects a node to the other members of its cluster. It keeps one gRPC
// connection to each member. Two nodes batch the small messages of all their partitions, and the
// operations that they forward to each other, into frames on one stream, the link (link.go). Control
// traffic goes first. Heartbeats on the links show which members are alive. Calls from anyone who is
// not a member are refused.
//
// A message may be lost, and messages may be reordered when a link is reopened or when one is urgent.
// The transport never retries one.
package transport

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/heatsink-kv/heatsink/internal/clock"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/internal/version"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// HeartbeatInterval is how often a node tells each peer that it is there.
	HeartbeatInterval = 250 * time.Millisecond
	// HeartbeatTimeout is how long a peer may go unheard and still count as alive.
	HeartbeatTimeout = time.Second
)

// Config identifies this node to its peers.
type Config struct {
	Cluster keyspace.ClusterID
	Node    keyspace.NodeID
	// Incarnation is the node's, and Lost are the nodes that recoveries have given up.
	Incarnation keyspace.Incarnation
	Lost        []keyspace.NodeID
	// Address is where peers reach this node.
	Address     string
	Version     *version.Active
	Clock       *clock.Clock
	Logger      *slog.Logger
	DialOptions []grpc.DialOption
	// Combine, if set, may replace the operations that are forwarded in one frame with fewer. Each has the
	// function that takes its result at the same index. Combine is used from protocol 2 on.
	Combine func([]*peerpb.Op, []func(*pb.Result)) ([]*peerpb.Op, []func(*pb.Result))
	// Inspector, if set, sees every frame.
	Inspector Inspector
	// Mistaken, if set, is called when a member of another cluster calls this address, believing that
	// one of its own nodes is here. It gets that cluster and that node.
	Mistaken func(keyspace.ClusterID, keyspace.NodeID)
	// Fenced, if set, is called when a peer says that the cluster was recovered without this node.
	Fenced func()
}

// Handler receives the messages that arrive. Its methods must not block.
type Handler interface {
	// Handle takes a message that is not a reply.
	Handle(from keyspace.NodeID, m *peerpb.Message)
	// GroupHeartbeats returns the items for this node's next heartbeat to each peer.
	GroupHeartbeats() map[keyspace.NodeID][]*peerpb.GroupHeartbeat
	// HandleHeartbeats takes the items of a peer's heartbeat.
	HandleHeartbeats(from keyspace.NodeID, groups []*peerpb.GroupHeartbeat)
	// Lost is called when a link to or from a peer has broken.
	Lost(keyspace.NodeID)
}

// Transport is safe for concurrent use.
type Transport struct {
	peerpb.UnimplementedLinksServer
	config   Config
	handler  atomic.Pointer[Handler]
	opServer atomic.Pointer[OpServer]
	ctx      context.Context
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	frames      atomic.Uint64
	linkChanges atomic.Uint64
	diskFull    atomic.Bool
	started     time.Duration // an uptime
	introduced  atomic.Bool

	// peers is replaced under mu and never changed in place.
	mu    sync.Mutex
	peers atomic.Pointer[map[keyspace.NodeID]*peer]
	// listed is what SetPeers was last given.
	listed map[keyspace.NodeID]string
}

// New starts a transport that knows no peers yet.
func New(config Config) *Transport {
	t := &Transport{config: config, started: config.Clock.Uptime()}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.peers.Store(&map[keyspace.NodeID]*peer{})
	t.workers.Go(t.sendHeartbeats)
	return t
}

// SetHandler sets the receiver of messages. Those that arrive before it is called are dropped.
func (t *Transport) SetHandler(h Handler) { t.handler.Store(&h) }

// Close ends all links.
func (t *Transport) Close() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.workers.Wait()
}

func (t *Transport) peer(node keyspace.NodeID) *peer { return (*t.peers.Load())[node] }

// SetPeers gives the members' addresses. A member that an earlier call listed and this
// one leaves out is dropped. A live peer keeps the address that it has given for itself.
func (t *Transport) SetPeers(addresses map[keyspace.NodeID]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for node := range t.listed {
		if _, ok := addresses[node]; !ok {
			t.replace(node, "")
		}
	}
	for node, address := range addresses {
		if p := t.peer(node); p == nil || !p.heard() {
			t.replace(node, address)
		}
	}
	t.listed = maps.Clone(addresses)
}

// replace connects to a peer at a new address, or drops the peer if the address is empty. The caller holds mu.
func (t *Transport) replace(node keyspace.NodeID, address string) {
	old := t.peer(node)
	if node == t.config.Node || t.ctx.Err() != nil || old != nil && old.address == address {
		return
	}
	peers := maps.Clone(*t.peers.Load())
	if old != nil {
		old.cancel()
		delete(peers, node)
	}
	if address != "" {
		if p, err := t.dial(node, address); err != nil {
			t.config.Logger.Warn("cannot use a peer's address", "peer", node, "address", address, "error", err)
		} else {
			peers[node] = p
			t.workers.Go(p.run)
		}
	}
	t.peers.Store(&peers)
	t.linkChanges.Add(1)
}

// Conn returns the connection to a member. Each call on it carries the ids of both nodes.
func (t *Transport) Conn(node keyspace.NodeID) (grpc.ClientConnInterface, error) {
	if p := t.peer(node); p != nil {
		return p.conn, nil
	}
	return nil, fmt.Errorf("the address of node %d is not known", node)
}

// Alive reports whether messages get through to a node and back.
func (t *Transport) Alive(node keyspace.NodeID) bool {
	p := t.peer(node)
	return node == t.config.Node || p != nil && p.alive()
}

// LinkChanges returns a number that rises when a link is opened or breaks, when a peer goes into
// quarantine, and when a call finds that a peer has come alive or ceased to be since the last call.
func (t *Transport) LinkChanges() uint64 {
	for _, p := range *t.peers.Load() {
		if alive := p.alive(); p.wasAlive.Load() != alive {
			t.linkChanges.Add(1) // first, so that no other caller can miss the change
			p.wasAlive.Store(alive)
		}
	}
	return t.linkChanges.Load()
}

// LinkChangesSeen is LinkChanges as of its last call, with all that has happened since, except that
// it does not look at which peers are alive.
func (t *Transport) LinkChangesSeen() uint64 { return t.linkChanges.Load() }

// SetDiskFull sets whether this node's heartbeats report that its disk is nearly full.
func (t *Transport) SetDiskFull(full bool) {
	if t.diskFull.Swap(full) != full {
		for _, p := range *t.peers.Load() {
			p.hurryHeartbeat()
		}
	}
}

// DiskFull reports whether a live peer says that its disk is nearly full.
func (t *Transport) DiskFull(node keyspace.NodeID) bool {
	p := t.peer(node)
	return p != nil && p.diskFull.Load() && p.alive()
}

// Latency returns the round trip to a node without any time spent waiting for a CPU, or 0 if that is not
// known. A link that becomes slower takes up to a minute to show here.
func (t *Transport) Latency(node keyspace.NodeID) time.Duration {
	if p := t.peer(node); p != nil {
		return time.Duration(p.roundTrips.shortest.Load())
	}
	return 0
}

// Frames returns how many frames this node has sent.
func (t *Transport) Frames() uint64 { return t.frames.Load() }

// PeerStatus is what this node sees of another.
type PeerStatus struct {
	Node      keyspace.NodeID
	Address   string
	Alive     bool
	RoundTrip time.Duration
}

// Peers returns all other known members, in order.
func (t *Transport) Peers() []PeerStatus {
	peers := *t.peers.Load()
	statuses := make([]PeerStatus, 0, len(peers))
	for _, node := range slices.Sorted(maps.Keys(peers)) {
		p := peers[node]
		statuses = append(statuses, PeerStatus{Node: node, Address: p.address, Alive: p.alive(), RoundTrip: time.Duration(p.roundTrips.average.Load())})
	}
	return statuses
}

// Addresses returns where all known members are, this node included.
func (t *Transport) Addresses() map[keyspace.NodeID]string {
	addresses := map[keyspace.NodeID]string{t.config.Node: t.config.Address}
	for node, p := range *t.peers.Load() {
		addresses[node] = p.address
	}
	return addresses
}

func (t *Transport) sendHeartbeats() {
	for syncx.AwaitBeat(t.ctx, HeartbeatInterval) {
		t.config.Clock.Adjust()
		var groups map[keyspace.NodeID][]*peerpb.GroupHeartbeat
		if h := t.handler.Load(); h != nil {
			groups = (*h).GroupHeartbeats()
		}
		for node, p := range *t.peers.Load() {
			p.sendHeartbeat(groups[node])
			p.expireCalls()
		}
	}
}
