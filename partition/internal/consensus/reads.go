package consensus

import (
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

const (
	// ApplyTimeout bounds a leader's wait for its own state machine.
	ApplyTimeout = 3 * time.Second
	// A follower waits this long, for at most this many entries that it lacks. If it
	// is further behind it refuses reads, and for laggingPause does not try again.
	followerTimeout      = 200 * time.Millisecond
	followerSlackEntries = 4
	laggingPause         = 500 * time.Millisecond
)

// Reads makes reads linearizable by the ReadIndex method. A read index covers every proposal that was
// acknowledged before it was asked for, so a replica that has applied it may be read.
type Reads struct {
	*instance
	heartbeats *Heartbeats
	comparer   *comparer
	// laggingUntil is the uptime before which this follower takes no reads.
	laggingUntil atomic.Int64
}

// LeaderIndex returns a read index on the leader of a term. It holds only for the reads that arrived
// before the call. Calls may overlap.
func (r *Reads) LeaderIndex(term keyspace.Term) (index keyspace.Index, ok bool) {
	r.AwaitFor(ApplyTimeout, func() bool {
		index, ok = r.commitIndex(term)
		return ok || r.Term() != term || !r.Leading()
	})
	return index, ok && r.confirmTerm(term)
}

// AwaitApplied reports whether this replica applies an index within ApplyTimeout.
func (r *Reads) AwaitApplied(index keyspace.Index) bool {
	return r.AwaitFor(ApplyTimeout, func() bool { return r.state().Applied >= index })
}

// FollowerReady reports whether CatchUp is likely to succeed.
func (r *Reads) FollowerReady() bool {
	return r.uptime() > time.Duration(r.laggingUntil.Load()) && r.heartbeats.liveLeader() != nil && !r.node.Stalled() && !r.config.Quarantined()
}

// CatchUp has a follower ask the leader for a read index, and reports whether it has applied it.
func (r *Reads) CatchUp() bool {
	l := r.heartbeats.liveLeader()
	if l == nil {
		return false
	}
	// liveLeader has just seen that this replica's own term is no later.
	m := r.message(l.Replica, l.term)
	m.Urgent, m.Body = r.hurried(), &peerpb.Message_ReadIndex{ReadIndex: &peerpb.ReadIndex{}}
	reply, err := r.node.Network.Call(r.ctx, l.Node, m)
	if err != nil || !reply.GetAnswer().GetOk() {
		return false
	}
	index, term := keyspace.Index(reply.GetAnswer().Index), keyspace.Term(reply.Term)
	caughtUp := index <= keyspace.Index(r.raft().LastIndex())+followerSlackEntries && r.AwaitFor(followerTimeout, func() bool {
		if r.mayCommit(index) {
			r.heartbeats.passToRaft(l.Replica, term, index)
		}
		return r.state().Applied >= index
	}) && r.comparer.mayRead(term, reply.GetAnswer().Committed)
	if !caughtUp {
		r.laggingUntil.Store(int64(r.uptime() + laggingPause))
	}
	return caughtUp
}

// IndexConfirmedBy returns a read index for a follower's request without a round, if that follower and
// this leader are a majority. The request has the follower's term from after its reads arrived, so it
// is itself that voter's confirmation.
func (r *Reads) IndexConfirmedBy(from keyspace.NodeID, m *peerpb.Message) (keyspace.Index, bool) {
	state := r.state()
	asker, _ := state.On(from)
	self, _ := state.On(r.node.ID)
	if state.Quorum() > 2 || asker != (keyspace.Replica{Node: from, ID: keyspace.ReplicaID(m.FromReplica)}) || self != r.self {
		return 0, false
	}
	// Until a leader has applied an entry of its own term, its members may be several changes behind.
	if term, leading := r.LeadingTerm(); leading && term == keyspace.Term(m.Term) && term == state.AppliedTerm {
		return r.commitIndex(term)
	}
	return 0, false
}

// Answer returns the message that gives a follower a read index.
func (r *Reads) Answer(index keyspace.Index) *peerpb.Answer {
	return &peerpb.Answer{Ok: true, Index: uint64(index), Committed: r.comparer.committed(index)}
}
