package partition

import (
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
)

// A node's pulse lists the partitions that it leads. Such a claim does the work of
// a raft heartbeat at a few bytes a group, and also carries the commit index, which
// raft's heartbeats do not.

// A leader whose node is alive is doubted after this long without a claim.
const claimLife = transport.Silence + transport.PulseInterval

// leadership is what a replica knows of who leads.
type leadership struct {
	leader atomic.Pointer[leader]
	// settled is the index below which, by the leader's word, nobody needs the log.
	settled atomic.Uint64
	nudging atomic.Bool

	polling atomic.Bool
	// pollAfter is the uptime before which this replica starts no poll.
	pollAfter atomic.Int64
	// outnumberedAt is the uptime since which it has led with no majority alive, or 0.
	// It belongs to watchLeaders.
	outnumberedAt time.Duration
}

// leader is the last one heard from. At first it has only the time of the start.
type leader struct {
	keyspace.Replica
	term    keyspace.Term
	heardAt time.Duration
}

func (r *Replica) heardLeader(from keyspace.Replica, term keyspace.Term) bool {
	known := r.leader.Load()
	if term < r.term() || term < known.term {
		return false
	}
	r.leader.Store(&leader{Replica: from, term: term, heardAt: r.uptime()})
	if term != known.term {
		r.progress.ring()
	}
	return true
}

// liveLeader returns another replica that leads, unless there is reason to doubt it.
func (r *Replica) liveLeader() *leader {
	l := r.leader.Load()
	if l.Node == 0 || l.term < r.term() || r.uptime()-l.heardAt > claimLife || !r.host.config.Transport.Alive(l.Node) {
		return nil
	}
	return l
}

func (in inbox) Claims() map[keyspace.NodeID][]*peerpb.Claim {
	if in.stalled() {
		return nil
	}
	claims := map[keyspace.NodeID][]*peerpb.Claim{}
	for _, r := range in.replicas() {
		r.eachClaim(func(to keyspace.NodeID, claim *peerpb.Claim) { claims[to] = append(claims[to], claim) })
	}
	return claims
}

func (r *Replica) eachClaim(send func(keyspace.NodeID, *peerpb.Claim)) {
	term, leading := r.leadingTerm()
	if !leading {
		return
	}
	commit, _ := r.commitIndex(term)
	settled := r.settledIndex()
	for _, member := range r.state.Load().Replicas {
		if member.Node != r.node() {
			send(member.Node, &peerpb.Claim{
				Partition: uint64(r.id), FromReplica: uint64(r.self), ToReplica: uint64(member.ID),
				Term: uint64(term), Commit: uint64(commit), Settled: uint64(settled),
			})
		}
	}
}

// announce tells the followers of the commit index now, not with the next pulse.
func (r *Replica) announce() {
	r.eachClaim(func(to keyspace.NodeID, claim *peerpb.Claim) {
		r.host.config.Transport.Send(to, &peerpb.Message{Body: &peerpb.Message_Claim{Claim: claim}})
	})
}

// commitIndex returns a leader's commit index, once that is known to be current:
// raft's is stale until an entry of the leader's own term has committed.
func (r *Replica) commitIndex(term keyspace.Term) (keyspace.Index, bool) {
	if r.state.Load().AppliedTerm != term {
		return 0, false
	}
	commit := keyspace.Index(r.raft().CommitIndex())
	if r.term() != term {
		return 0, false
	}
	return commit, true
}

func (in inbox) Claimed(from keyspace.NodeID, claims []*peerpb.Claim) {
	if !in.config.Transport.Introduced() {
		return
	}
	for _, claim := range claims {
		if r := in.running(keyspace.PartitionID(claim.Partition), keyspace.ReplicaID(claim.ToReplica)); r != nil {
			r.claimed(keyspace.Replica{Node: from, ID: keyspace.ReplicaID(claim.FromReplica)}, claim)
		}
	}
}

func (r *Replica) claimed(from keyspace.Replica, claim *peerpb.Claim) {
	term, commit := keyspace.Term(claim.Term), keyspace.Index(claim.Commit)
	if current := r.heardLeader(from, term); r.host.quarantine.holds(r) {
		return // it only needs to know where to send its callers
	} else if !current {
		stir := outbox{r}.message(from, r.term())
		stir.Body = &peerpb.Message_Stir{Stir: &peerpb.Stir{}}
		r.host.config.Transport.Send(from.Node, stir)
		return
	}
	r.settled.Store(claim.Settled)
	group := r.raft()
	content := group.State() == raft.Follower && r.term() == term && time.Since(group.LastContact()) < raftTimeout/2
	if !content || r.mayCommit(commit) {
		r.nudge(from, term, commit)
	}
}

// mayCommit reports whether raft has an entry at this index that it does not yet
// know to be committed.
func (r *Replica) mayCommit(index keyspace.Index) bool {
	group := r.raft()
	return group.AppliedIndex() < uint64(index) && uint64(index) <= group.LastIndex()
}

// nudge hands raft an empty append in the leader's name. The committed index, which
// is of the leader's term, goes in as the previous entry too, so that raft checks its
// log before it believes it. Raft may be busy, so this happens in the background, one at a
// time; progress rings when the next can.
func (r *Replica) nudge(from keyspace.Replica, term keyspace.Term, commit keyspace.Index) {
	if !r.nudging.CompareAndSwap(false, true) {
		return
	}
	request := &raft.AppendEntriesRequest{RPCHeader: headerFrom(from), Term: uint64(term)}
	if r.mayCommit(commit) {
		request.PrevLogEntry, request.PrevLogTerm, request.LeaderCommitIndex = uint64(commit), uint64(term), uint64(commit)
	}
	r.host.spawn(func() {
		response := deliver[raft.AppendEntriesResponse](r, request)
		r.nudging.Store(false)
		if response != nil && response.Success {
			r.progress.ring()
		}
	})
}
