package partition

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/feed"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/maintenance"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// core is what all parts of a replica share: its identity, its raft group and its applied state.
type core struct {
	*shared
	id     keyspace.PartitionID
	self   keyspace.ReplicaID
	logger *slog.Logger
	group  *consensus.Group

	// ctx ends when the replica stops, which then waits for loops.
	ctx   context.Context
	loops sync.WaitGroup

	// state is published once it is in the store. A read holds viewMu while it checks the
	// state and reads, and so does a commit that changes the range, a salt or an intent.
	state  atomic.Pointer[fsm.State]
	viewMu sync.RWMutex
	// altered is the index of the last entry that changed the range or the data. It is set
	// before that index is published.
	altered atomic.Uint64
	// commits rises before and after each commit, so it is odd during one.
	commits atomic.Uint64
	// txns is published with the state. Its intents change only while viewMu is held.
	txns *fsm.Txns
	// feed has the recent changes. A commit holds feedMu, so whoever else does finds the state, the feed
	// and the records as of one revision.
	feed   *feed.Feed
	feedMu sync.Mutex
}

// Replica is this node's member of one partition, for as long as its raft group runs. A snapshot
// replaces it with a new Replica. An empty replica has no data yet, and does nothing but vote.
type Replica struct {
	*core
	writer    *writer
	reader    *reader
	changer   *changer
	digests   *digests
	tallies   *tallies
	sizes     *maintenance.SizeEstimator
	sweeper   *maintenance.Sweeper
	truncator *maintenance.Truncator

	// appends keeps the leader's appends in the order in which they arrived.
	appends wait.Serial

	cancel      context.CancelFunc
	stopped     sync.Once
	removing    atomic.Bool
	quarantined atomic.Bool
}

// startReplica puts the parts of a replica together and runs them.
func (h *Host) startReplica(m *fsm.Machine) *Replica {
	config := h.config
	c := &core{shared: h.shared, id: m.ID, self: m.Replica, txns: m.Txns, logger: config.Logger.With("partition", m.ID)}
	c.state.Store(new(m.State))
	if c.feed = m.Feed; c.feed == nil {
		c.feed = h.newFeed(&m.State)
	}
	r := &Replica{core: c, digests: &digests{core: c}}
	c.ctx, r.cancel = context.WithCancel(h.tasks.Context())

	a := &applier{core: c, machine: m, topology: h.topology, digests: r.digests, learn: func(news keyspace.Descriptor) { h.topology.removeIfObsolete(r, news) }}
	c.group = consensus.NewGroup(c.ctx, h.consensus, consensus.Config{
		Partition: c.id, Replica: c.self, Logger: c.logger, Machine: a, FirstLeader: m.FirstLeader, Learn: a.learn, Quarantined: r.quarantined.Load,
		SendSnapshot: func(to keyspace.Replica) (keyspace.Index, error) { return h.sendSnapshot(r, to) },
		Diverged:     func(how error) { h.quarantine.diverged(r, how) },
	})

	p, changing := &proposer{core: c, turn: wait.NewTurn(consensus.MaxInFlight)}, semaphore.NewWeighted(1)
	maintained := maintenance.Replica{Group: c.group, State: c.state.Load, Store: config.Store, Clock: config.Clock}
	r.sizes = &maintenance.SizeEstimator{Replica: maintained}
	r.tallies = &tallies{core: c, proposer: p}
	r.writer = &writer{core: c, queue: h.queues.newQueue(c.id), proposer: p, sizes: r.sizes, tallies: r.tallies}
	r.writer.locks = &locks{core: c, writes: r.writer.queue, changed: syncx.NewSignal()}
	r.reader = &reader{core: c, queue: h.queues.newQueue(c.id)}
	r.changer = &changer{core: c, proposer: p, locks: r.writer.locks, changing: changing, merger: &merger{core: c, proposer: p, changing: changing, inspect: h.InspectOn}}
	r.sweeper = &maintenance.Sweeper{Replica: maintained, Propose: r.writer.proposeSweep}
	r.truncator = &maintenance.Truncator{Replica: maintained, Raft: c.group, Altered: c.altered.Load, AppendBlank: func() { h.tasks.Spawn(p.proposeBlank) }}
	a.sizes, a.sweeper, a.locks = r.sizes, r.sweeper, r.writer.locks

	c.group.Start()
	c.loops.Go(r.writer.run)
	c.loops.Go(r.reader.run)
	return r
}

// stop ends the replica, and returns once it touches the store no more.
func (r *Replica) stop() {
	r.stopped.Do(func() {
		r.cancel()
		r.group.Stop()
		r.loops.Wait()
	})
}

func (r *Replica) empty() bool { return r.state.Load().Applied == 0 }

// ID returns the partition's id.
func (r *Replica) ID() keyspace.PartitionID { return r.id }

// Leading reports whether this replica believes that it leads.
func (r *Replica) Leading() bool { return r.group.Leading() }

// Route returns the descriptor, with the leader if one is known to be alive.
func (r *Replica) Route() keyspace.Route { return r.group.Route() }

// TakesReads reports whether this replica, as a follower, is likely to answer a read
// rather than refuse it.
func (r *Replica) TakesReads() bool { return r.group.Reads.FollowerReady() }

// Submit queues an operation at its position, and calls done once with the result, perhaps before
// Submit returns. done must not block, and must not change the result, which may be shared. Only a
// leader takes writes; a follower takes reads too.
//
// The time for which a write waits for transactions is added to lockWait, unless that is nil. The caller
// must leave it alone until done is called.
func (r *Replica) Submit(op *peerpb.Op, at keyspace.Position, lockWait *time.Duration, done func(*pb.Result)) {
	q := r.reader.queue
	if operation.IsWrite(op) {
		q = r.writer.queue
	}
	q.submit(request{op: op, at: at, done: done, lockWait: lockWait})
}
