package partition

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/partition/internal/consensus"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Replica is this node's member of one partition, for as long as its raft instance
// runs. A snapshot replaces it with a new one. An empty replica has no data yet,
// and does nothing but vote.
type Replica struct {
	host   *Host
	id     keyspace.PartitionID
	self   keyspace.ReplicaID
	logger *slog.Logger

	ctx     context.Context
	cancel  context.CancelFunc
	stopped sync.Once
	loops   sync.WaitGroup

	group *consensus.Group

	// state is published once it is in the store. A read holds viewMu while it
	// checks the state and reads, and a commit that changes the range or a salt holds it too.
	state  atomic.Pointer[fsm.State]
	viewMu sync.RWMutex

	writes, reads queue
	// proposing is held from a proposal of writes or of a sweep until its outcome, and to keep
	// writes waiting during a transfer or a backup's pause. changing is held for the whole of
	// any change, and is taken first.
	proposing, changing wait.Semaphore

	digests   digests
	sweeper   sweeper
	retention retention
	tallies   tallies
	survey    atomic.Pointer[survey]

	writtenBytes atomic.Int64
	clears       atomic.Uint64
	// altered is the index of the last entry that a backup's cut cannot span. It is set
	// before that index is published.
	altered     atomic.Uint64
	removing    atomic.Bool
	quarantined atomic.Bool
}

// start runs a replica. The caller enrols it.
func (h *Host) start(m *fsm.Machine) *Replica {
	r := &Replica{
		host: h, id: m.ID, self: m.Replica, logger: h.config.Logger.With("partition", m.ID),
		proposing: wait.NewMutex(), changing: wait.NewMutex(),
	}
	r.ctx, r.cancel = context.WithCancel(h.ctx)
	r.writes.init(h)
	r.reads.init(h)
	r.state.Store(new(m.State))
	r.group = consensus.NewGroup(r.ctx, h.consensus, consensus.Config{
		Partition: r.id, Replica: r.self, Logger: r.logger, Machine: &applier{r, m}, SendSnapshot: r.sendSnapshot,
		Learn:       func(news keyspace.Descriptor) { h.judge(r, news) },
		Diverged:    func(how error) { h.quarantine.diverged(r, how) },
		Quarantined: r.quarantined.Load,
	})
	r.group.Start()
	r.loops.Go(r.proposeLoop)
	r.loops.Go(r.readLoop)
	return r
}

func (h *Host) startEmpty(id keyspace.PartitionID, self keyspace.ReplicaID) *Replica {
	return h.start(fsm.New(h.config.Store, self, fsm.State{Descriptor: keyspace.Descriptor{ID: id}}))
}

// stop ends the replica, and returns once it touches the store no more.
func (r *Replica) stop() {
	r.stopped.Do(func() {
		r.cancel()
		r.group.Stop()
		r.loops.Wait()
	})
}

func (r *Replica) empty() bool           { return r.state.Load().Applied == 0 }
func (r *Replica) node() keyspace.NodeID { return r.host.config.Node }
func (r *Replica) uptime() time.Duration { return r.host.config.Clock.Uptime() }

// ID returns the partition's id.
func (r *Replica) ID() keyspace.PartitionID { return r.id }

// Leading reports whether this replica believes that it leads.
func (r *Replica) Leading() bool { return r.group.Leading() }

// Route returns the descriptor, with the leader if one is known to be alive.
func (r *Replica) Route() keyspace.Route { return r.group.Route() }

// TakesReads reports whether this replica, as a follower, is likely to answer a read
// rather than refuse it.
func (r *Replica) TakesReads() bool { return r.group.Reads.FollowerReady() }

// Submit queues an operation at its position, and calls done with the result: once,
// perhaps before Submit returns. done must not block, nor change a result, which
// may be shared. Only a leader takes writes; a follower takes reads too.
func (r *Replica) Submit(op *pb.Op, at keyspace.Position, done func(*pb.Result)) {
	q := &r.reads
	if operation.IsWrite(op) {
		q = &r.writes
	}
	if refusal := q.push(request{op: op, at: at, done: done}); refusal != nil {
		done(refusal)
	}
}
