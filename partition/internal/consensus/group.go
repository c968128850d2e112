package consensus

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// Config connects a group to the replica that it serves.
type Config struct {
	Partition keyspace.PartitionID
	Replica   keyspace.ReplicaID
	Logger    *slog.Logger
	Machine   StateMachine
	// FirstLeader is the node that leads without an election, or 0. unopposed.go says when it may be set.
	FirstLeader keyspace.NodeID
	// SendSnapshot copies the applied state to a follower, and returns the index of that state.
	SendSnapshot func(to keyspace.Replica) (keyspace.Index, error)
	// Learn is given the descriptors that peers report, which may show that this replica was removed.
	Learn func(keyspace.Descriptor)
	// Diverged is told that this replica's committed entries are not those of the leader.
	Diverged func(how error)
	// Quarantined reports whether the replica has been stopped because it cannot be trusted.
	Quarantined func() bool
}

// Group is this node's member of one raft group. It is safe for concurrent use.
type Group struct {
	*instance
	// Log is for measuring and truncating. Only the group appends to it.
	Log        *raftlog.Log
	Followers  *Followers
	Heartbeats *Heartbeats
	Elections  *Elections
	Reads      *Reads
	comparer   *comparer
	raftLog    *stoppableLog
	// usualProposal is a moving average of how long a proposal takes, as a time.Duration.
	usualProposal atomic.Int64
}

// NewGroup opens a replica's log. The group may be used once Start has returned, and works until the
// context ends.
func NewGroup(ctx context.Context, node *Node, config Config) *Group {
	r := &instance{
		node: node, config: config, ctx: ctx, rpcs: make(chan raft.RPC),
		id: config.Partition, self: keyspace.Replica{Node: node.ID, ID: config.Replica},
	}
	r.log = &logStore{Log: node.Logs.OpenLog(r.id, r.self.ID), group: r}
	g := &Group{instance: r, Log: r.log.Log, Followers: &Followers{instance: r}, comparer: &comparer{instance: r}}
	r.log.followers = g.Followers
	g.Heartbeats = &Heartbeats{instance: r, followers: g.Followers}
	g.Elections = &Elections{instance: r, heartbeats: g.Heartbeats, comparer: g.comparer}
	g.Reads = &Reads{instance: r, heartbeats: g.Heartbeats, comparer: g.comparer}
	g.Heartbeats.leader.Store(new(leader))
	g.Heartbeats.heardAt.Store(int64(r.uptime()))
	return g
}

// Start runs raft from the machine's state. It may call the machine before it returns.
func (g *Group) Start() {
	state := g.state()
	g.log.dropIfSuperseded(state)
	g.raftLog = &stoppableLog{logStore: g.log}
	votes := g.node.Logs.OpenVotes(g.id, g.self.ID, g.expectFirstLeader(state))
	running, err := raft.NewRaft(g.raftConfig(), &raftFSM{machine: g.config.Machine}, g.raftLog, votes, markers{g.config.Machine}, g.outbox())
	if err != nil { // the stores fail only by way of Fatal, so this is our own mistake
		panic(fmt.Sprintf("partition %d: start raft: %v", g.id, err))
	}
	running.RegisterObserver(raft.NewObserver(nil, false, func(*raft.Observation) bool {
		g.NoteChange() // raft calls this filter as soon as its role has changed
		return false
	}))
	g.running.Store(running)
}

func (g *Group) outbox() outbox { return outbox{g.instance, g.Followers, g.Elections, g.comparer} }

func (g *Group) raftConfig() *raft.Config {
	return &raft.Config{
		ProtocolVersion:          raft.ProtocolVersionMax,
		LocalID:                  serverID(g.self),
		HeartbeatTimeout:         raftTimeout,
		ElectionTimeout:          raftTimeout,
		LeaderLeaseTimeout:       raftTimeout,
		CommitTimeout:            idleAppendInterval,
		MaxAppendEntries:         maxAppendEntries,
		SnapshotInterval:         never,
		SnapshotThreshold:        math.MaxUint64,
		NoSnapshotRestoreOnStart: true,
		NoLegacyTelemetry:        true,
		Logger:                   hclog.NewNullLogger(),
	}
}

// Stop shuts raft down, and returns once the group touches the store no more. The group's context must
// have ended.
func (g *Group) Stop() {
	// Raft never answers a future that is committed but unapplied when it shuts
	// down. Nothing more commits now, so let those through first.
	for range 20 {
		if g.futures.Load() > 0 {
			time.Sleep(5 * time.Millisecond)
		}
	}
	_ = g.raft().Shutdown().Error() // always nil
	g.raftLog.stop()
	g.log.awaitSync()
}

// Route returns the descriptor, with the leader if one is known to be alive.
func (g *Group) Route() keyspace.Route {
	route := keyspace.Route{Descriptor: g.state().Descriptor}
	if term, ok := g.LeadingTerm(); ok {
		if g.HasQuorum() {
			route.Leader, route.Term = g.node.ID, term
		}
	} else if l := g.Heartbeats.liveLeader(); l != nil {
		route.Leader, route.Term = l.Node, l.term
	}
	return route
}

// Propose appends an entry, waits until this replica has applied it, and returns the machine's
// outcome. After an error the entry may yet be applied, unless NotProposed says otherwise.
func (g *Group) Propose(ctx context.Context, data []byte) (any, error) {
	var future raft.ApplyFuture
	began := g.uptime()
	err := g.outcome(ctx, func() raft.Future {
		future = g.raft().Apply(data, 0)
		return future
	})
	if err != nil {
		return nil, err
	}
	usual := g.usualProposal.Load()
	g.usualProposal.Store(usual + (int64(g.uptime()-began)-usual)/4) // a sample that is lost in a race does no harm
	return future.Response(), nil
}

// NotProposed reports whether an error proves that nothing reached the log.
func NotProposed(err error) bool {
	return errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrLeadershipTransferInProgress)
}

// LeaderChanges receives true when this replica wins an election, and false when it loses the lead.
// Its one reader must pass each value to LeaderChanged.
func (g *Group) LeaderChanges() <-chan bool { return g.raft().LeaderCh() }

// LeaderChanged has a new leader commit an entry of its term, by calling proposeEmpty, and reports
// whether it did. Reads wait for such an entry, and raft's own first one never reaches the state
// machine.
func (g *Group) LeaderChanged(leading bool, proposeEmpty func() error) bool {
	g.Notify()
	if !leading {
		return false
	}
	defer g.Hurry()()
	var err error
	wait.Poll(g.ctx, func() bool { // a transfer of an earlier term may not have ended yet
		err = proposeEmpty()
		return !errors.Is(err, raft.ErrLeadershipTransferInProgress)
	})
	if err == nil {
		g.config.Logger.Debug("leading", "term", g.Term())
		g.Heartbeats.SendNow()
	}
	return err == nil
}
