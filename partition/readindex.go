package partition

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// applyTimeout bounds a leader's wait for its own state machine.
	applyTimeout = 3 * time.Second
	// A follower waits this long, for at most this many entries that it lacks. If it
	// is further behind it passes reads on, and for a while does not try again.
	followerTimeout      = 200 * time.Millisecond
	followerSlackEntries = 4
	laggingPause         = 500 * time.Millisecond
)

// indexOnly marks a request that stands for a follower's reads. Its result has the
// read index as its version, and the term as its number.
var indexOnly = new(pb.Op)

// leaderIndex returns an index that holds every write acknowledged before the call.
func (r *Replica) leaderIndex(term keyspace.Term) (index keyspace.Index, ok bool) {
	r.awaitFor(applyTimeout, func() bool {
		index, ok = r.commitIndex(term)
		return ok || r.term() != term || !r.Leading()
	})
	return index, ok && r.confirmTerm(term)
}

func (r *Replica) awaitApplied(index keyspace.Index) bool {
	return r.awaitFor(applyTimeout, func() bool { return r.state.Load().Applied >= index })
}

// TakesReads reports whether this replica, as a follower, is likely to answer a read
// rather than refuse it.
func (r *Replica) TakesReads() bool {
	return r.uptime() > time.Duration(r.laggingUntil.Load()) && r.liveLeader() != nil && !r.host.stalled() && !r.host.quarantine.holds(r)
}

// catchUp asks the leader for a read index, and reports whether it has applied it.
func (r *Replica) catchUp() bool {
	l := r.liveLeader()
	if l == nil {
		return false
	}
	// liveLeader has just seen that this replica's own term is no later.
	m := outbox{r}.message(l.Replica, l.term)
	m.Body = &peerpb.Message_ReadIndex{ReadIndex: &peerpb.ReadIndex{}}
	reply, err := r.host.config.Transport.Call(r.ctx, l.Node, m)
	if err != nil || !reply.GetAnswer().GetOk() {
		return false
	}
	index, term := keyspace.Index(reply.GetAnswer().Index), keyspace.Term(reply.Term)
	caughtUp := index <= keyspace.Index(r.raft().LastIndex())+followerSlackEntries && r.awaitFor(followerTimeout, func() bool {
		if r.mayCommit(index) {
			r.nudge(l.Replica, term, index)
		}
		return r.state.Load().Applied >= index
	}) && comparer{r}.mayRead(term, reply.GetAnswer().Committed)
	if !caughtUp {
		r.laggingUntil.Store(int64(r.uptime() + laggingPause))
	}
	return caughtUp
}

// indexConfirmedBy returns the read index at once if the follower that asks and this leader are
// a majority. The request has the follower's term from after its reads arrived, so it is itself
// that voter's confirmation.
func (r *Replica) indexConfirmedBy(from keyspace.NodeID, m *peerpb.Message) (keyspace.Index, bool) {
	state := r.state.Load()
	asker, _ := state.On(from)
	self, _ := state.On(r.node())
	if state.Quorum() > 2 || asker != (keyspace.Replica{Node: from, ID: keyspace.ReplicaID(m.FromReplica)}) || self != r.member() {
		return 0, false
	}
	if term, leading := r.leadingTerm(); leading && term == keyspace.Term(m.Term) {
		return r.commitIndex(term)
	}
	return 0, false
}

// answerReadIndex lets a follower's request share the leader's next round, unless it needs none.
func (h *Host) answerReadIndex(from keyspace.NodeID, m *peerpb.Message) {
	r := h.running(keyspace.PartitionID(m.Partition), keyspace.ReplicaID(m.ToReplica))
	reply := func(result *pb.Result) {
		answer := &peerpb.Answer{Ok: result.Code == pb.Code_CODE_OK, Index: result.Version}
		if answer.Ok {
			answer.Committed = comparer{r}.committed(keyspace.Index(answer.Index))
		}
		h.config.Transport.Reply(from, m, keyspace.Term(result.Number), answer)
	}
	if r == nil || !r.Leading() {
		reply(misrouted)
	} else if index, ok := r.indexConfirmedBy(from, m); ok {
		reply(&pb.Result{Version: uint64(index), Number: int64(m.Term)})
	} else if refusal := r.reads.push(request{op: indexOnly, done: reply}); refusal != nil {
		reply(refusal)
	}
}
