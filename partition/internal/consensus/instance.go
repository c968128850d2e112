package consensus

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/partition/internal/wait"
)

// Raft's own timers are a last resort, and are so slow that an idle group seldom wakes. Its heartbeats
// never reach the network (outbox.go). Elections begin, and leaders step down, by what the node knows
// of its peers (election.go).
const (
	raftTimeout = 5 * time.Minute
	// idleAppendInterval is how often an idle leader's raft asks to check each follower's log. While no
	// link changes, the follower itself is asked only after recheckInterval.
	idleAppendInterval = 10 * time.Second
	recheckInterval    = 2 * time.Minute
	maxAppendEntries   = 16
	never              = 100 * 365 * 24 * time.Hour
)

// instance is one running raft.Raft, with the means to query it, call it and wait for it.
type instance struct {
	node   *Node
	config Config
	id     keyspace.PartitionID
	self   keyspace.Replica
	ctx    context.Context

	running atomic.Pointer[raft.Raft] // nil until NewRaft has returned
	log     *logStore
	rpcs    chan raft.RPC
	// progress is notified when the state, the log or the known leader changes.
	progress wait.Broadcast
	// changes rises whenever the group may have work for its owner.
	changes atomic.Uint64
	// futures counts the waits for raft that are under way.
	futures atomic.Int32
	// hurrying counts the callers of Hurry that have not finished.
	hurrying atomic.Int32
}

func (r *instance) raft() *raft.Raft      { return r.running.Load() }
func (r *instance) state() State          { return r.config.Machine.State() }
func (r *instance) empty() bool           { return r.state().Applied == 0 }
func (r *instance) uptime() time.Duration { return r.node.Clock.Uptime() }

// Term returns the latest term that this replica has seen.
func (r *instance) Term() keyspace.Term { return keyspace.Term(r.raft().CurrentTerm()) }

// LastIndex returns the index of the last entry that raft has, in its log or in the state.
func (r *instance) LastIndex() keyspace.Index { return keyspace.Index(r.raft().LastIndex()) }

// Leading reports whether this replica believes that it leads.
func (r *instance) Leading() bool { return r.raft().State() == raft.Leader && !r.node.Stalled() }

// LeadingTerm returns the term in which this replica leads, if it does.
func (r *instance) LeadingTerm() (keyspace.Term, bool) {
	term := r.Term()
	return term, r.Leading() && r.Term() == term
}

// HasQuorum reports whether a majority of the applied members is alive.
func (r *instance) HasQuorum() bool { return r.isMajorityAlive(r.state().Descriptor) }

func (r *instance) isMajorityAlive(members keyspace.Descriptor) bool {
	alive := 0
	for _, member := range members.Replicas {
		if !member.Learner && r.node.Network.Alive(member.Node) {
			alive++
		}
	}
	return alive >= members.Quorum()
}

// latestMembers returns the members as of the end of the log, which raft goes by. The state has the
// members as of the applied index.
func (r *instance) latestMembers() keyspace.Descriptor {
	return keyspace.Descriptor{Replicas: replicasOf(r.raft().GetConfiguration().Configuration())}
}

// lastEntry returns the end of the log, or of the state if the log is empty.
func (r *instance) lastEntry() (keyspace.Index, keyspace.Term) {
	state := r.state()
	if index, term := r.log.Last(); index > state.Applied {
		return index, term
	}
	return state.Applied, state.AppliedTerm
}

// commitIndex returns a leader's commit index, once that is known to be current:
// raft's is stale until an entry of the leader's own term has committed.
func (r *instance) commitIndex(term keyspace.Term) (keyspace.Index, bool) {
	state := r.state()
	if state.AppliedTerm != term {
		return 0, false
	}
	// Raft's is 0 until an unopposed leader has committed something. The state that it was born with is current.
	commit := max(keyspace.Index(r.raft().CommitIndex()), state.Applied)
	if r.Term() != term {
		return 0, false
	}
	return commit, true
}

// mayCommit reports whether raft has an entry at this index that it does not yet
// know to be committed.
func (r *instance) mayCommit(index keyspace.Index) bool {
	group := r.raft()
	return group.AppliedIndex() < uint64(index) && uint64(index) <= group.LastIndex()
}

// Notify wakes those who wait in Await.
func (r *instance) Notify() {
	r.NoteChange()
	r.progress.Notify()
}

// Changes returns a counter that rises when the group's role, term, log, state or known leader changes,
// and when a follower makes progress. It does not rise when time passes or a peer's link changes.
func (r *instance) Changes() *atomic.Uint64 { return &r.changes }

// NoteChange raises the counter of Changes.
func (r *instance) NoteChange() { r.changes.Add(1) }

// Idle reports whether the whole log is applied, and nothing waits for raft.
func (r *instance) Idle() bool { return r.futures.Load() == 0 && r.LastIndex() <= r.state().Applied }

// Await checks a condition whenever the state, the log or the known leader changes. It reports whether
// the condition held before the context ended or the group stopped.
func (r *instance) Await(ctx context.Context, condition func() bool) bool {
	for !condition() {
		changed := r.progress.Next()
		if condition() {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		case <-r.ctx.Done():
			return false
		}
	}
	return true
}

// AwaitFor is Await with a time limit. It sets no timer unless it has to wait.
func (r *instance) AwaitFor(limit time.Duration, condition func() bool) bool {
	if condition() {
		return true
	}
	ctx, cancel := context.WithTimeout(r.ctx, limit)
	defer cancel()
	return r.Await(ctx, condition)
}

// Hurry makes the group's messages control traffic, which goes ahead of clients' traffic, until the
// caller calls done.
func (r *instance) Hurry() (done func()) {
	r.hurrying.Add(1)
	return func() { r.hurrying.Add(-1) }
}

func (r *instance) hurried() bool { return r.id == keyspace.SystemPartition || r.hurrying.Load() > 0 }

// message returns a message for another member, with no body yet. It is urgent, as all but appends and
// the messages of reads always are.
func (r *instance) message(to keyspace.Replica, term keyspace.Term) *peerpb.Message {
	return &peerpb.Message{Partition: uint64(r.id), FromReplica: uint64(r.self.ID), ToReplica: uint64(to.ID), Term: uint64(term), Urgent: true}
}

// deliver hands raft a request as if it had come from the network, and returns its
// response, or nil if the replica stopped.
func deliver[Response any](r *instance, request raft.WithRPCHeader) *Response {
	responses := make(chan raft.RPCResponse, 1)
	select {
	case r.rpcs <- raft.RPC{Command: request, RespChan: responses}:
	case <-r.ctx.Done():
		return nil
	}
	select {
	case response := <-responses:
		r.NoteChange()
		typed, _ := response.Response.(*Response)
		return typed
	case <-r.ctx.Done():
		return nil
	}
}

func headerFrom(member keyspace.Replica) raft.RPCHeader {
	id := []byte(serverID(member))
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: id, Addr: id}
}

var anonymous = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}

var errStopped = errors.New("the replica stopped")

// outcome waits for a future. The wait has a goroutine of its own, since raft may
// leave a future unanswered when it shuts down.
func (r *instance) outcome(ctx context.Context, begin func() raft.Future) error {
	errs := make(chan error, 1)
	r.futures.Add(1)
	r.NoteChange()
	go func() {
		defer r.futures.Add(-1)
		errs <- begin().Error()
	}()
	select {
	case err := <-errs:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-r.ctx.Done():
		return errStopped
	}
}
