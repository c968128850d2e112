package partition

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// maxUnappliedEntries is how many committed entries may wait in a follower's memory before
// it holds up the next append.
const maxUnappliedEntries = 2 * maxAppendEntries

var absent = &peerpb.Answer{Absent: true}

// inbox takes the messages of all replicas from the transport.
type inbox struct{ *Host }

func (in inbox) Handle(from keyspace.NodeID, m *peerpb.Message) {
	if !in.config.Transport.Introduced() {
		in.config.Transport.Reply(from, m, 0, absent)
		return
	}
	switch body := m.Body.(type) {
	case *peerpb.Message_Confirm:
		in.config.Transport.Reply(from, m, 0, in.answerConfirm(body.Confirm))
	case *peerpb.Message_Claim:
		in.Claimed(from, []*peerpb.Claim{body.Claim})
	case *peerpb.Message_ReadIndex:
		in.answerReadIndex(from, m)
	default:
		// Each group has one request under way to a peer. It gives up and sends another only
		// if this node is stuck, and then none is taken.
		if in.stalled() {
			in.config.Transport.Reply(from, m, 0, absent)
			return
		}
		in.spawn(func() {
			term, answer := keyspace.Term(0), absent
			if r := in.addressee(keyspace.PartitionID(m.Partition), keyspace.ReplicaID(m.ToReplica)); r != nil {
				term, answer = r.receive(keyspace.Replica{Node: from, ID: keyspace.ReplicaID(m.FromReplica)}, m)
			}
			in.config.Transport.Reply(from, m, term, answer)
		})
	}
}

func (in inbox) Lost(keyspace.NodeID) { in.suspicion.raise() }

// addressee returns the replica that a peer means. If it is new, it starts empty:
// it may be a voter that missed its partition's birth, and its vote may be needed
// before anyone can send it a snapshot.
func (h *Host) addressee(id keyspace.PartitionID, replica keyspace.ReplicaID) *Replica {
	if r := h.replicas()[id]; r != nil {
		if r.self > replica || h.quarantine.holds(r) {
			return nil
		}
		if r.self == replica {
			return r
		}
		h.remove(r, "it was added again") // so it had been removed
	}
	h.topology.Lock()
	defer h.topology.Unlock()
	if h.replicas()[id] == nil && !h.config.Store.Buried(id, replica) && !h.quarantine.inForce() {
		h.enrol(h.startEmpty(id, replica))
	}
	return h.running(id, replica)
}

func (r *Replica) receive(from keyspace.Replica, m *peerpb.Message) (keyspace.Term, *peerpb.Answer) {
	term := keyspace.Term(m.Term)
	switch body := m.Body.(type) {
	case *peerpb.Message_Append:
		return r.receiveAppend(from, term, body.Append)
	case *peerpb.Message_Vote:
		term, answer := r.receiveVote(from, term, body.Vote)
		if answer.Ok {
			answer.Committed = comparer{r}.committed(r.state.Load().Applied)
		}
		return term, answer
	case *peerpb.Message_TimeoutNow:
		return r.term(), &peerpb.Answer{Ok: term == r.term() && r.campaign()}
	case *peerpb.Message_Stir:
		r.raiseTerm(term)
	case *peerpb.Message_Contradicted:
		if term >= r.term() {
			r.host.quarantine.diverged(r, errDiffers(keyspace.Index(body.Contradicted.Index)))
		}
	}
	return r.term(), &peerpb.Answer{}
}

func (r *Replica) receiveAppend(from keyspace.Replica, term keyspace.Term, a *peerpb.Append) (keyspace.Term, *peerpb.Answer) {
	r.heardLeader(from, term)
	if r.empty() {
		return r.term(), &peerpb.Answer{Empty: true}
	}
	r.awaitFor(time.Second, func() bool { return r.raft().AppliedIndex() <= uint64(r.state.Load().Applied)+maxUnappliedEntries })

	applied := r.state.Load().Applied
	if err := (comparer{r}).checkAppend(term, a); err != nil {
		r.host.quarantine.diverged(r, err)
		return 0, absent
	}
	request := appendRequest(a, applied)
	request.RPCHeader, request.Term = headerFrom(from), uint64(term)
	response := deliver[raft.AppendEntriesResponse](r, request)
	if response == nil {
		return 0, absent
	}
	r.progress.ring()
	answer := &peerpb.Answer{Ok: response.Success, Index: response.LastLog}
	if answer.Ok {
		r.matchedAt.Store(int64(r.uptime()))
	}
	if answer.Ok && uint64(applied) > a.PreviousIndex+uint64(len(a.Entries)) {
		answer.Committed = comparer{r}.committed(applied)
	}
	return keyspace.Term(response.Term), answer
}

// appendRequest turns an append into what raft can safely be given.
func appendRequest(a *peerpb.Append, applied keyspace.Index) *raft.AppendEntriesRequest {
	last := a.PreviousIndex + uint64(len(a.Entries))
	request := &raft.AppendEntriesRequest{
		PrevLogEntry: a.PreviousIndex, PrevLogTerm: a.PreviousTerm,
		// Raft would commit up to the end of its own log, where entries that this
		// append did not check may be left from a deposed leader.
		LeaderCommitIndex: min(a.Commit, last),
	}
	// What is applied has been compared as far as it can be. Raft could not check it once a
	// snapshot or a truncation has taken the entries away.
	if keyspace.Index(a.PreviousIndex) <= applied {
		request.PrevLogEntry, request.PrevLogTerm = 0, 0
	}
	for i, entry := range a.Entries {
		if index := a.PreviousIndex + 1 + uint64(i); keyspace.Index(index) > applied {
			request.Entries = append(request.Entries, &raft.Log{Index: index, Term: entry.Term, Type: raft.LogType(entry.Type), Data: entry.Data})
		}
	}
	return request
}

func (r *Replica) receiveVote(from keyspace.Replica, term keyspace.Term, vote *peerpb.Vote) (keyspace.Term, *peerpb.Answer) {
	header := headerFrom(from)
	switch vote.Stage {
	case peerpb.Vote_STAGE_POLL:
		return r.term(), r.answerPoll(from, vote)
	case peerpb.Vote_STAGE_PRE_VOTE:
		request := &raft.RequestPreVoteRequest{RPCHeader: header, Term: uint64(term), LastLogIndex: vote.LastIndex, LastLogTerm: vote.LastTerm}
		if response := deliver[raft.RequestPreVoteResponse](r, request); response != nil {
			return keyspace.Term(response.Term), &peerpb.Answer{Ok: response.Granted}
		}
	default:
		// Given the candidate's id, raft refuses one that its own log does not yet list
		// as a voter. That can leave a majority unable to elect anyone.
		header.ID = nil
		request := &raft.RequestVoteRequest{RPCHeader: header, Term: uint64(term), LastLogIndex: vote.LastIndex, LastLogTerm: vote.LastTerm, LeadershipTransfer: vote.Transfer}
		if response := deliver[raft.RequestVoteResponse](r, request); response != nil {
			if response.Granted {
				r.holdPolls(electionAllowance)
			}
			return keyspace.Term(response.Term), &peerpb.Answer{Ok: response.Granted}
		}
	}
	return 0, absent
}
