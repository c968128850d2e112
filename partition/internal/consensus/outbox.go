package consensus

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// appendBytes is the most log that one message takes, once it has an entry.
const appendBytes = 1 << 20

var errUnreachable = errors.New("the replica is unreachable")

// outbox is raft's transport for one replica.
//
// When an append or a snapshot fails, raft backs off for up to ten seconds and then
// waits for its commit timer. So neither fails here: each keeps trying for as long
// as this replica leads and the other is a member.
type outbox struct {
	*instance
	followers *Followers
	elections *Elections
	comparer  *comparer
}

// persist calls attempt until it succeeds or there is no more point.
func (o outbox) persist(to keyspace.Replica, term keyspace.Term, attempt func() bool) error {
	for pause := 5 * time.Millisecond; !attempt(); pause = min(2*pause, transport.HeartbeatInterval) {
		if !syncx.Sleep(o.ctx, pause) {
			return errStopped
		}
		member, _ := o.latestMembers().On(to.Node)
		if now, leading := o.LeadingTerm(); !leading || now != term || member.ID != to.ID {
			return errUnreachable
		}
	}
	return nil
}

func (o outbox) AppendEntries(id raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	to := memberOf(id)
	if request.PrevLogEntry == 0 && len(request.Entries) == 0 {
		// This is raft's heartbeat. Coalesced heartbeats tell the follower, so it only renews
		// raft's lease. No read depends on that, and CheckQuorum does its work.
		*response = raft.AppendEntriesResponse{Term: request.Term, Success: true}
		return nil
	}
	if len(request.Entries) == 0 && o.followers.stillHas(to, keyspace.Term(request.Term), keyspace.Index(request.PrevLogEntry)) {
		// This is raft's commit timer in an idle group. Coalesced heartbeats carry the commit index.
		*response = raft.AppendEntriesResponse{Term: request.Term, LastLog: request.PrevLogEntry, Success: true}
		return nil
	}
	if removes(request.Entries, id) {
		return errUnreachable
	}
	if o.useAhead(to, request, response) {
		return nil
	}
	previous, previousTerm, entries := request.PrevLogEntry, request.PrevLogTerm, request.Entries
	for {
		part := &peerpb.Append{PreviousIndex: previous, PreviousTerm: previousTerm, Commit: request.LeaderCommitIndex}
		// The log belongs to this term only while the term has not changed, so the term is checked
		// after the log is read.
		if part.PreviousFingerprint = uint32(o.log.Fingerprint(keyspace.Index(previous))); uint64(o.Term()) != request.Term {
			return errUnreachable
		}
		for bytes := 0; len(entries) > 0 && bytes < appendBytes; entries = entries[1:] {
			entry := entries[0]
			part.Entries = append(part.Entries, &peerpb.LogEntry{Term: entry.Term, Type: uint32(entry.Type), Data: entry.Data})
			bytes, previous, previousTerm = bytes+len(entry.Data), entry.Index, entry.Term
		}
		check := o.beginCheck()
		if err := o.append(to, keyspace.Term(request.Term), part, response); err != nil || !response.Success {
			return err
		}
		if !o.log.awaitDurable(keyspace.Index(previous)) {
			return errStopped
		}
		o.followers.matched(to, keyspace.Term(request.Term), keyspace.Index(previous), check)
		if len(entries) == 0 {
			return nil
		}
	}
}

// removes reports whether entries hold a replica's own removal, which raft would send to it. If that
// replica were the only one to get the entry, it could not lead, and with its longer log it could not
// vote for anyone either, while the others would still need its vote.
func removes(entries []*raft.Log, id raft.ServerID) bool {
	return slices.ContainsFunc(entries, func(entry *raft.Log) bool {
		return entry.Type == raft.LogConfiguration &&
			!slices.ContainsFunc(raft.DecodeConfiguration(entry.Data).Servers, func(s raft.Server) bool { return s.ID == id })
	})
}

func (o outbox) append(to keyspace.Replica, term keyspace.Term, part *peerpb.Append, response *raft.AppendEntriesResponse) error {
	pipeline := o.followers.pipeline(to, term)
	return o.persist(to, term, func() bool {
		m := o.message(to, term)
		m.Urgent, m.Body = o.hurried(), &peerpb.Message_Append{Append: part}
		replies := make(chan *peerpb.Message, 1)
		o.node.Network.Ask(to.Node, m, func(reply *peerpb.Message) { replies <- reply })
		pipeline.restart(term, keyspace.Index(part.PreviousIndex)+keyspace.Index(len(part.Entries)))
		var reply *peerpb.Message
		select {
		case reply = <-replies:
		case <-o.ctx.Done():
		}
		if !reply.GetAnswer().GetOk() {
			pipeline.restart(term, 0)
		}
		answer := reply.GetAnswer()
		if reply == nil || answer.GetAbsent() || answer.GetCommitted() != nil && o.comparer.contradicts(to, term, answer.Committed) {
			return false
		}
		if answer.GetEmpty() && keyspace.Term(reply.Term) <= term {
			if !o.elections.justBorn() {
				o.followers.sendSnapshot(to, term)
			}
			return false
		}
		*response = raft.AppendEntriesResponse{Term: reply.Term, LastLog: answer.GetIndex(), Success: answer.GetOk(), NoRetryBackoff: true}
		return true
	})
}

func (o outbox) InstallSnapshot(id raft.ServerID, _ raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, data io.Reader) error {
	to, term := memberOf(id), keyspace.Term(request.Term)
	return o.persist(to, term, func() bool {
		index, sent := o.followers.sendSnapshot(to, term)
		if m, ok := data.(marker); ok && sent {
			// Raft goes on from the marker's index, which it reads only now. The snapshot that was
			// sent may be newer than the marker, if the log moved on during a long wait.
			m.meta.Index = uint64(index)
		}
		*response = raft.InstallSnapshotResponse{Term: request.Term, Success: sent}
		return sent
	})
}

// vote asks again if the voter was absent, because raft never asks twice. A voter is absent just after
// a split, for the moment in which the child's replica takes the place of an empty one.
func (o outbox) vote(id raft.ServerID, term uint64, vote *peerpb.Vote) (uint64, bool, error) {
	to := memberOf(id)
	for pause := 2 * time.Millisecond; ; pause *= 2 {
		m := o.message(to, keyspace.Term(term))
		m.Body = &peerpb.Message_Vote{Vote: vote}
		reply, err := o.node.Network.Call(o.ctx, to.Node, m)
		if !reply.GetAnswer().GetAbsent() || pause > ElectionAllowance/4 || !syncx.Sleep(o.ctx, pause) {
			return reply.GetTerm(), o.elections.counts(reply.GetAnswer()), err
		}
	}
}

func (o outbox) RequestVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) (err error) {
	if keyspace.Term(request.Term) == o.elections.unopposed.term {
		response.Term, response.Granted = request.Term, true
		return nil
	}
	vote := &peerpb.Vote{Stage: peerpb.Vote_STAGE_VOTE, LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm, Transfer: request.LeadershipTransfer}
	response.Term, response.Granted, err = o.vote(id, request.Term, vote)
	return err
}

func (o outbox) RequestPreVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) (err error) {
	vote := &peerpb.Vote{Stage: peerpb.Vote_STAGE_PRE_VOTE, LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm}
	response.Term, response.Granted, err = o.vote(id, request.Term, vote)
	return err
}

// TimeoutNow adds the term that raft leaves out, so that a late one does no harm. Raft refuses
// every entry until this returns, even in a later term, so it ends before handOverTimeout does.
func (o outbox) TimeoutNow(id raft.ServerID, _ raft.ServerAddress, _ *raft.TimeoutNowRequest, _ *raft.TimeoutNowResponse) error {
	to := memberOf(id)
	m := o.message(to, o.Term())
	m.Body = &peerpb.Message_TimeoutNow{TimeoutNow: &peerpb.TimeoutNow{}}
	ctx, cancel := context.WithTimeout(o.ctx, handOverTimeout/2)
	defer cancel()
	reply, err := o.node.Network.Call(ctx, to.Node, m)
	if err == nil && !reply.GetAnswer().GetOk() {
		return errUnreachable
	}
	return err
}

func (o outbox) Consumer() <-chan raft.RPC     { return o.rpcs }
func (o outbox) LocalAddr() raft.ServerAddress { return raft.ServerAddress(serverID(o.self)) }

func (outbox) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte { return []byte(address) }
func (outbox) DecodePeer(address []byte) raft.ServerAddress                  { return raft.ServerAddress(address) }
func (outbox) SetHeartbeatHandler(func(raft.RPC))                            {}

func (outbox) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// Without this, raft would silently do without pre-votes.
var _ raft.WithPreVote = outbox{}
