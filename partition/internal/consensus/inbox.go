package consensus

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// maxUnappliedEntries is how many committed entries may wait in a follower's memory before
// it holds up the next append.
const maxUnappliedEntries = 2 * maxAppendEntries

// Absent is the answer for a replica that is not running. It must not be changed.
var Absent = &peerpb.Answer{Absent: true}

// Receive handles a request from another member, and returns the term and the answer to reply with. It
// may block. Heartbeats and the messages of reads go to Heartbeats and Reads instead.
func (g *Group) Receive(from keyspace.Replica, m *peerpb.Message) (keyspace.Term, *peerpb.Answer) {
	term := keyspace.Term(m.Term)
	switch body := m.Body.(type) {
	case *peerpb.Message_Append:
		return g.receiveAppend(from, term, body.Append)
	case *peerpb.Message_Vote:
		term, answer := g.receiveVote(from, term, body.Vote)
		if answer.Ok {
			answer.Committed = g.comparer.committed(g.state().Applied)
		}
		return term, answer
	case *peerpb.Message_TimeoutNow:
		return g.Term(), &peerpb.Answer{Ok: term == g.Term() && g.Elections.Campaign()}
	case *peerpb.Message_StaleTerm:
		g.Elections.raiseTerm(term)
	case *peerpb.Message_Contradicted:
		if term >= g.Term() {
			g.config.Diverged(errDiffers(keyspace.Index(body.Contradicted.Index)))
		}
	}
	return g.Term(), &peerpb.Answer{}
}

func (g *Group) receiveAppend(from keyspace.Replica, term keyspace.Term, a *peerpb.Append) (keyspace.Term, *peerpb.Answer) {
	g.Heartbeats.heardLeader(from, term)
	if g.empty() {
		return g.Term(), &peerpb.Answer{Empty: true}
	}
	g.AwaitFor(time.Second, func() bool { return g.raft().AppliedIndex() <= uint64(g.state().Applied)+maxUnappliedEntries })

	applied := g.state().Applied
	if err := g.comparer.checkAppend(term, a); err != nil {
		g.config.Diverged(err)
		return 0, Absent
	}
	request := appendRequest(a, applied)
	request.RPCHeader, request.Term = headerFrom(from), uint64(term)
	response := deliver[raft.AppendEntriesResponse](g.instance, request)
	if response == nil {
		return 0, Absent
	}
	g.Notify()
	g.Heartbeats.appended(from, term)
	answer := &peerpb.Answer{Ok: response.Success, Index: response.LastLog}
	checked := keyspace.Index(a.PreviousIndex) + keyspace.Index(len(a.Entries))
	if last, _ := g.lastEntry(); answer.Ok && last <= checked {
		g.comparer.matchedAt.Store(int64(g.uptime()))
	}
	if answer.Ok && applied > checked {
		answer.Committed = g.comparer.committed(applied)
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
	// Entries that are applied have already been compared by their fingerprints. Raft could not check
	// them once a snapshot or a truncation has removed them from the log.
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

func (g *Group) receiveVote(from keyspace.Replica, term keyspace.Term, vote *peerpb.Vote) (keyspace.Term, *peerpb.Answer) {
	header := headerFrom(from)
	switch vote.Stage {
	case peerpb.Vote_STAGE_POLL:
		return g.Term(), g.Elections.answerPoll(from, vote)
	case peerpb.Vote_STAGE_PRE_VOTE:
		request := &raft.RequestPreVoteRequest{RPCHeader: header, Term: uint64(term), LastLogIndex: vote.LastIndex, LastLogTerm: vote.LastTerm}
		if response := deliver[raft.RequestPreVoteResponse](g.instance, request); response != nil {
			return keyspace.Term(response.Term), &peerpb.Answer{Ok: response.Granted}
		}
	default:
		// Given the candidate's id, raft refuses one that its own log does not yet list
		// as a voter. That can leave a majority unable to elect anyone.
		header.ID = nil
		request := &raft.RequestVoteRequest{RPCHeader: header, Term: uint64(term), LastLogIndex: vote.LastIndex, LastLogTerm: vote.LastTerm, LeadershipTransfer: vote.Transfer}
		if response := deliver[raft.RequestVoteResponse](g.instance, request); response != nil {
			if response.Granted {
				g.Elections.HoldPolls(ElectionAllowance)
			}
			return keyspace.Term(response.Term), &peerpb.Answer{Ok: response.Granted}
		}
	}
	return 0, Absent
}
