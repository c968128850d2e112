package partition

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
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

	group atomic.Pointer[raft.Raft]
	log   *replicaLog
	rpcs  chan raft.RPC

	// state is published once it is in the store. A read holds viewMu while it
	// checks the state and reads, and a commit that changes the range or a salt holds it too.
	state  atomic.Pointer[fsm.State]
	viewMu sync.RWMutex
	// progress rings when the state, the log or the known leader changes.
	progress bell

	writes, reads queue
	// proposing is held from a proposal of writes or of a sweep until its outcome, and to keep
	// writes waiting during a transfer or a backup's pause. changing is held for the whole of
	// any change, and is taken first.
	proposing, changing lock
	// futures counts the waits for raft that are under way.
	futures atomic.Int32

	leadership
	followers followers
	digests   digests
	sweeper   sweeper
	retention retention
	tallies   tallies
	survey    atomic.Pointer[survey]

	writtenBytes atomic.Int64
	clears       atomic.Uint64
	// altered is the index of the last entry that a backup's cut cannot span. It is set
	// before that index is published.
	altered atomic.Uint64
	// laggingUntil is the uptime before which this follower takes no reads.
	laggingUntil atomic.Int64
	removing     atomic.Bool
	// matchedAt is the uptime at which this follower last took an append.
	matchedAt   atomic.Int64
	quarantined atomic.Bool
}

// start runs a replica. The caller enrols it.
func (h *Host) start(m *fsm.Machine) *Replica {
	r := &Replica{
		host: h, id: m.ID, self: m.Replica, logger: h.config.Logger.With("partition", m.ID),
		rpcs: make(chan raft.RPC), proposing: newLock(), changing: newLock(),
	}
	r.log = &replicaLog{Log: h.config.Store.OpenLog(m.ID, m.Replica), replica: r}
	r.ctx, r.cancel = context.WithCancel(h.ctx)
	r.writes.init(h)
	r.reads.init(h)
	r.state.Store(new(m.State))
	r.leader.Store(&leader{heardAt: r.uptime()})
	r.dropSupersededLog()

	votes := h.config.Store.OpenVotes(m.ID, m.Replica, m.AppliedTerm)
	group, err := raft.NewRaft(r.raftConfig(), &applier{r, m}, r.log, votes, markers{r}, outbox{r})
	if err != nil { // the stores fail only by way of Fatal, so this is our own mistake
		panic(fmt.Sprintf("partition %d: start raft: %v", m.ID, err))
	}
	r.group.Store(group)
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
		// Raft never answers a future that is committed but unapplied when it shuts
		// down. Nothing more commits now, so let those through first.
		for range 20 {
			if r.futures.Load() > 0 {
				time.Sleep(5 * time.Millisecond)
			}
		}
		_ = r.raft().Shutdown().Error() // always nil
		r.loops.Wait()
		r.log.awaitSync()
	})
}

func (r *Replica) raft() *raft.Raft      { return r.group.Load() }
func (r *Replica) term() keyspace.Term   { return keyspace.Term(r.raft().CurrentTerm()) }
func (r *Replica) empty() bool           { return r.state.Load().Applied == 0 }
func (r *Replica) node() keyspace.NodeID { return r.host.config.Node }
func (r *Replica) uptime() time.Duration { return r.host.config.Clock.Uptime() }

// ID returns the partition's id.
func (r *Replica) ID() keyspace.PartitionID { return r.id }

// Leading reports whether this replica believes that it leads.
func (r *Replica) Leading() bool { return r.raft().State() == raft.Leader && !r.host.stalled() }

// leadingTerm returns the term in which this replica leads, if it does.
func (r *Replica) leadingTerm() (keyspace.Term, bool) {
	term := r.term()
	return term, r.Leading() && r.term() == term
}

// Route returns the descriptor, with the leader if one is known to be alive.
func (r *Replica) Route() keyspace.Route {
	route := keyspace.Route{Descriptor: r.state.Load().Descriptor}
	if term, ok := r.leadingTerm(); ok {
		if r.hasQuorum() {
			route.Leader, route.Term = r.node(), term
		}
	} else if l := r.liveLeader(); l != nil {
		route.Leader, route.Term = l.Node, l.term
	}
	return route
}

func (r *Replica) hasQuorum() bool { return r.isMajorityAlive(r.state.Load().Descriptor) }

func (r *Replica) isMajorityAlive(members keyspace.Descriptor) bool {
	alive := 0
	for _, member := range members.Replicas {
		if !member.Learner && r.host.config.Transport.Alive(member.Node) {
			alive++
		}
	}
	return alive >= members.Quorum()
}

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

// await waits until a condition holds, which it checks whenever progress rings.
func (r *Replica) await(ctx context.Context, condition func() bool) bool {
	for !condition() {
		rung := r.progress.next()
		if condition() {
			break
		}
		select {
		case <-rung:
		case <-ctx.Done():
			return false
		case <-r.ctx.Done():
			return false
		}
	}
	return true
}

// awaitFor is await with a time limit, and sets no timer unless it has to wait.
func (r *Replica) awaitFor(limit time.Duration, condition func() bool) bool {
	if condition() {
		return true
	}
	ctx, cancel := context.WithTimeout(r.ctx, limit)
	defer cancel()
	return r.await(ctx, condition)
}
