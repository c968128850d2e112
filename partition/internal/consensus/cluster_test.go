package consensus

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
	"github.com/heatsink-kv/heatsink/storage"
)

// born is the index at which the group begins, in term 1, as a partition does.
const born = 10

func member(id keyspace.NodeID) keyspace.Replica { return keyspace.Replica{Node: id, ID: 1} }

// cluster runs one group on an in-memory network, in the virtual time of a synctest bubble.
type cluster struct {
	t     *testing.T
	began time.Time
	// route says after what delays the copies of a message arrive. It may change the message.
	route atomic.Pointer[func(from, to keyspace.NodeID, m *peerpb.Message) []time.Duration]
	// isolated is the node that is cut off from all others, or 0.
	isolated atomic.Uint64
	// latency is the round trip that the network reports, whatever route does.
	latency atomic.Int64
	// far is a node to which the network reports farFactor times that latency, or 0.
	far      atomic.Uint64
	inFlight sync.WaitGroup
	// starts counts the runs of all nodes.
	starts atomic.Uint64

	mu    sync.Mutex
	nodes map[keyspace.NodeID]*testNode // the latest run of each
	// history has what was first applied at each index, by any replica.
	history map[keyspace.Index]string
}

// withCluster runs a test on some voters, none of which is started yet.
func withCluster(t *testing.T, voters []keyspace.NodeID, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{t: t, began: time.Now(), nodes: map[keyspace.NodeID]*testNode{}, history: map[keyspace.Index]string{}}
		c.tamper(func(keyspace.NodeID, *peerpb.Message) {})
		first := &listState{State: State{Applied: born, AppliedTerm: 1}}
		for _, id := range voters {
			first.Replicas = append(first.Replicas, member(id))
		}
		for _, id := range voters {
			c.nodes[id] = &testNode{disk: vfs.NewCrashableMem(), synced: first}
		}
		defer c.inFlight.Wait()
		defer func() {
			for _, n := range c.up() {
				n.crash()
			}
		}()
		test(c)
	})
}

// withRunning runs a test once all voters run and have applied the leader's first entry.
func withRunning(t *testing.T, voters []keyspace.NodeID, test func(*cluster)) {
	withCluster(t, voters, func(c *cluster) {
		for _, id := range voters {
			c.start(id)
		}
		c.settle()
		test(c)
	})
}

func (c *cluster) Uptime() time.Duration { return time.Since(c.began) }
func (c *cluster) Usable() bool          { return true }

// tamper has every message arrive once, after change has seen it.
func (c *cluster) tamper(change func(to keyspace.NodeID, m *peerpb.Message)) {
	c.route.Store(new(func(_, to keyspace.NodeID, m *peerpb.Message) []time.Duration {
		change(to, m)
		return []time.Duration{time.Millisecond}
	}))
}

func (c *cluster) node(id keyspace.NodeID) *testNode {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes[id]
}

func (c *cluster) up() (nodes []*testNode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(c.nodes)) {
		if c.nodes[id].up.Load() {
			nodes = append(nodes, c.nodes[id])
		}
	}
	return nodes
}

func (c *cluster) eventually(what string, holds func() bool) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Minute)
	defer cancel()
	if !wait.Poll(ctx, holds) {
		c.t.Fatalf("waited in vain until %s", what)
	}
}

func (c *cluster) leader() (leader *testNode) {
	c.t.Helper()
	c.eventually("there is a leader", func() bool {
		for _, leader = range c.up() {
			if term, leading := leader.group().LeadingTerm(); leading && leader.State().AppliedTerm == term {
				return true
			}
		}
		return false
	})
	return leader
}

func (c *cluster) followers() []*testNode {
	leader := c.leader()
	return slices.DeleteFunc(c.up(), func(n *testNode) bool { return n == leader })
}

// commit proposes a value until it is acknowledged.
func (c *cluster) commit(value string) {
	c.t.Helper()
	c.eventually(value+" is committed", func() bool {
		_, err := c.leader().group().Propose(c.t.Context(), []byte(value))
		return err == nil
	})
}

// settle waits until all nodes that are up have applied the leader's whole log.
func (c *cluster) settle() {
	c.t.Helper()
	c.eventually("all replicas have caught up", func() bool {
		last := c.leader().group().LastIndex()
		return !slices.ContainsFunc(c.up(), func(n *testNode) bool { return n.State().Applied != last })
	})
}

// listState is the state of a machine that keeps a list of what it has applied.
type listState struct {
	State
	values []string
}

// testNode is one run of a node. It is its group's state machine and network.
type testNode struct {
	// provedAt is the uptime at which this node proved its peers rolled back, or 0.
	provedAt atomic.Int64
	Node
	cluster *cluster
	disk    *vfs.MemFS
	store   *storage.Store
	up      atomic.Bool
	ctx     context.Context
	cancel  context.CancelFunc
	spawnMu sync.Mutex // orders Spawn before or after the end of ctx
	workers sync.WaitGroup

	current atomic.Pointer[Group]
	state   atomic.Pointer[listState]
	// stale, if it is set, is what the next call of State returns, as if the state had moved on just after it.
	stale atomic.Pointer[State]

	// replacing is held to replace or stop the group, and guards the fields below it.
	replacing *semaphore.Weighted
	stopGroup context.CancelFunc
	synced    *listState // what is left of the state after a crash
}

// start runs a node from what its last run has synced, or empty if it is new.
func (c *cluster) start(id keyspace.NodeID) *testNode {
	n := &testNode{cluster: c, disk: vfs.NewCrashableMem(), synced: new(listState), replacing: semaphore.NewWeighted(1)}
	if last := c.node(id); last != nil {
		n.disk, n.synced = last.disk, last.synced
	}
	store, err := storage.Open(storage.Options{
		Dir: "data", FS: n.disk, MemoryBytes: 32 << 20, Logger: slog.New(slog.DiscardHandler), Fatal: func(err error) { panic(err) },
	})
	if err != nil {
		c.t.Fatal(err)
	}
	n.store = store
	n.Node = Node{
		ID: id, Logs: store.Logs(), Network: n, Clock: c, Stalled: func() bool { return false }, Spawn: n.spawn,
		SnapshotSlots: semaphore.NewWeighted(1), BeforeAppend: func() {}, AfterAppend: func() {},
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.state.Store(n.synced)
	n.startGroup()
	n.up.Store(true)
	c.starts.Add(1)
	c.mu.Lock()
	c.nodes[id] = n
	c.mu.Unlock()
	n.every(TickInterval, func(g *Group) {
		if g.Elections.CheckQuorum(); !g.Leading() && !g.Heartbeats.HasLeader() && !g.empty() {
			g.Elections.PollIfDue()
		}
	})
	n.every(transport.HeartbeatInterval, func(g *Group) { g.Heartbeats.SendNow() })
	return n
}

func (n *testNode) group() *Group { return n.current.Load() }

func (n *testNode) startGroup() {
	ctx, cancel := context.WithCancel(n.ctx)
	g := NewGroup(ctx, &n.Node, Config{
		Partition: 1, Replica: 1, Logger: slog.New(slog.DiscardHandler), Machine: n, SendSnapshot: n.sendSnapshot,
		Learn: func(keyspace.Descriptor) {}, Quarantined: func() bool { return false },
		Diverged: func(how error) { n.cluster.t.Errorf("node %d has diverged: %v", n.ID, how) },
	})
	g.Start()
	n.stopGroup = cancel
	n.current.Store(g)
	n.spawn(func() {
		for {
			select {
			case leading := <-g.LeaderChanges():
				g.LeaderChanged(leading, func() error { _, err := g.Propose(ctx, nil); return err })
			case <-ctx.Done():
				return
			}
		}
	})
}

func (n *testNode) spawn(work func()) bool {
	n.spawnMu.Lock()
	defer n.spawnMu.Unlock()
	if n.ctx.Err() == nil {
		n.workers.Go(work)
	}
	return n.ctx.Err() == nil
}

func (n *testNode) every(interval time.Duration, work func(*Group)) {
	n.spawn(func() {
		for syncx.Sleep(n.ctx, interval) {
			work(n.group())
		}
	})
}

// crash silences a node, and only then takes what its disk has synced.
func (n *testNode) crash() {
	_ = n.replacing.Acquire(context.Background(), 1)
	n.up.Store(false)
	n.disk = n.disk.CrashClone(vfs.CrashCloneCfg{})
	n.spawnMu.Lock()
	n.cancel()
	n.spawnMu.Unlock()
	n.group().Stop()
	n.workers.Wait()
	if err := n.store.Close(); err != nil {
		n.cluster.t.Error(err)
	}
}

// truncate syncs the state, and drops the log that led to it.
func (n *testNode) truncate() {
	_ = n.replacing.Acquire(context.Background(), 1)
	defer n.replacing.Release(1)
	n.synced = n.state.Load()
	n.group().Log.Truncate(n.synced.Applied)
}

func (n *testNode) State() State {
	if stale := n.stale.Swap(nil); stale != nil {
		return *stale
	}
	return n.state.Load().State
}

// Apply checks each entry against the cluster's history. The outcome of an entry is its index.
func (n *testNode) Apply(entries []Entry) (outcomes []any) {
	c, next := n.cluster, *n.state.Load()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, entry := range entries {
		value := fmt.Sprintf("%q in term %d, members %v", entry.Data, entry.Term, entry.Members)
		if first, ok := c.history[entry.Index]; ok && first != value || entry.Index <= next.Applied {
			c.t.Errorf("after entry %d, node %d applies entry %d as %s; it was first applied as %s", next.Applied, n.ID, entry.Index, value, first)
		}
		c.history[entry.Index], next.Applied, next.AppliedTerm = value, entry.Index, entry.Term
		if entry.Members != nil {
			next.Replicas = entry.Members
		} else if len(entry.Data) > 0 {
			next.values = append(slices.Clip(next.values), string(entry.Data))
		}
		outcomes = append(outcomes, entry.Index)
	}
	n.state.Store(&next)
	n.group().Notify()
	return outcomes
}

func (n *testNode) sendSnapshot(to keyspace.Replica) (keyspace.Index, error) {
	state, peer := n.state.Load(), n.cluster.node(to.Node)
	if _, listed := state.On(to.Node); !listed || !peer.replacing.TryAcquire(1) {
		return 0, errUnreachable
	}
	done := make(chan struct{})
	peer.spawn(func() {
		defer close(done)
		defer peer.replacing.Release(1)
		peer.stopGroup()
		peer.group().Stop()
		if peer.State().Applied < state.Applied {
			peer.state.Store(state)
		}
		peer.synced = peer.state.Load()
		peer.startGroup()
	})
	select {
	case <-done:
		return state.Applied, nil
	case <-n.group().ctx.Done():
		return 0, errStopped
	}
}

// leaderIndex returns a read index, if this node leads.
func (n *testNode) leaderIndex() (index keyspace.Index, term keyspace.Term, ok bool) {
	g := n.group()
	if term, ok = g.LeadingTerm(); ok {
		index, ok = g.Reads.LeaderIndex(term)
	}
	return index, term, ok
}

func (n *testNode) handle(from keyspace.NodeID, m *peerpb.Message) (keyspace.Term, *peerpb.Answer) {
	switch g := n.group(); {
	case m.GetGroupHeartbeat() != nil:
		g.Heartbeats.Receive(member(from), m.GetGroupHeartbeat())
	case m.GetTermCheck() != nil:
		return 0, &peerpb.Answer{Confirmed: []bool{g.Reads.ConfirmsTerm(keyspace.Term(m.GetTermCheck().Groups[0].Term))}}
	case m.GetReadIndex() != nil:
		if index, ok := g.Reads.IndexConfirmedBy(from, m); ok {
			return keyspace.Term(m.Term), g.Reads.Answer(index)
		} else if index, term, ok := n.leaderIndex(); ok {
			return term, g.Reads.Answer(index)
		}
	case m.ToReplica == 1:
		return g.Receive(member(from), m)
	}
	return 0, Absent
}

func (n *testNode) Quarantine(keyspace.NodeID) transport.PeerQuarantine {
	return transport.PeerQuarantine{ProvedAt: time.Duration(n.provedAt.Load())}
}

func (n *testNode) LinkChangesSeen() uint64 { return n.cluster.starts.Load() }

func (n *testNode) Alive(id keyspace.NodeID) bool {
	peer, isolated := n.cluster.node(id), keyspace.NodeID(n.cluster.isolated.Load())
	return id == n.ID || n.up.Load() && peer != nil && peer.up.Load() && isolated != id && isolated != n.ID
}

// transmit calls arrive with each copy of a message that gets to another node.
func (n *testNode) transmit(to keyspace.NodeID, m *peerpb.Message, arrive func(*peerpb.Message)) {
	if !n.Alive(to) {
		return
	}
	m = m.CloneVT()
	for _, delay := range (*n.cluster.route.Load())(n.ID, to, m) {
		n.cluster.inFlight.Go(func() {
			time.Sleep(delay)
			arrive(m)
		})
	}
}

func (n *testNode) Send(to keyspace.NodeID, m *peerpb.Message) {
	n.Ask(to, m, func(*peerpb.Message) {})
}

func (n *testNode) Ask(to keyspace.NodeID, m *peerpb.Message, done func(*peerpb.Message)) {
	if !n.Alive(to) {
		done(nil)
		return
	}
	replies := make(chan *peerpb.Message, 4)
	n.transmit(to, m, func(m *peerpb.Message) {
		peer := n.cluster.node(to)
		peer.spawn(func() {
			term, answer := peer.handle(n.ID, m)
			reply := &peerpb.Message{Reply: true, Term: uint64(term), Body: &peerpb.Message_Answer{Answer: answer}}
			peer.transmit(n.ID, reply, func(reply *peerpb.Message) { replies <- reply })
		})
	})
	n.cluster.inFlight.Go(func() {
		select {
		case reply := <-replies:
			done(reply)
		case <-time.After(transport.HeartbeatTimeout):
			done(nil)
		}
	})
}

func (n *testNode) Call(ctx context.Context, to keyspace.NodeID, m *peerpb.Message) (*peerpb.Message, error) {
	replies := make(chan *peerpb.Message, 1)
	n.Ask(to, m, func(reply *peerpb.Message) { replies <- reply })
	select {
	case reply := <-replies:
		if reply == nil {
			return nil, errUnreachable
		}
		return reply, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (n *testNode) Latency(to keyspace.NodeID) time.Duration {
	if to == keyspace.NodeID(n.cluster.far.Load()) {
		return farFactor * time.Duration(n.cluster.latency.Load())
	}
	return time.Duration(n.cluster.latency.Load())
}
