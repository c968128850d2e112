package consensus

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// A replica that has lost its leader does not wait for raft's timer. It polls the voters, much as a
// pre-vote does: have they lost the leader too, and is this log as good as theirs? If a majority says
// so, it starts an election at once. A poll changes no state, so a replica that is cut off disturbs
// nobody, and safety still rests on raft's vote.

const (
	// TickInterval is how often a group's owner calls CheckQuorum and, without a leader, PollIfDue.
	// It may leave out an idle group that has a leader, until that group or a link changes.
	TickInterval = 100 * time.Millisecond
	// ElectionAllowance is how long a replica gives an election that is under way to finish.
	ElectionAllowance = 500 * time.Millisecond
	// A poll waits for its answers half as long as there has been no leader, within these
	// bounds, since the cause may be slow links.
	shortestPoll, longestPoll = 500 * time.Millisecond, 4 * time.Second
	// A leader that has no majority alive for this long steps down.
	majorityTimeout = 2 * time.Second
	// lackingPause is how long a candidate that lacks a committed entry leaves elections to the others.
	lackingPause = 3 * time.Second
)

// Elections decides when a replica campaigns, and when it steps down.
type Elections struct {
	*instance
	heartbeats *Heartbeats
	comparer   *comparer

	// unopposed is set before raft starts.
	unopposed unopposed

	polling atomic.Bool
	// granted counts the polls of others to which this replica has said yes.
	granted atomic.Uint64
	// pollAfter is the uptime before which this replica starts no poll.
	pollAfter atomic.Int64
	// outnumberedAt is the uptime since which this replica has led with no majority alive, or 0.
	// It belongs to the goroutine that calls CheckQuorum.
	outnumberedAt time.Duration
}

// CheckQuorum makes a leader step down once it can commit nothing, so that the proposals that wait for
// it get an answer. It reports false while it is counting down to that.
func (e *Elections) CheckQuorum() (secure bool) {
	switch term, leading := e.LeadingTerm(); {
	case !leading || e.canCommit():
		e.outnumberedAt = 0
		return true
	case e.outnumberedAt == 0:
		e.outnumberedAt = e.uptime()
	case e.uptime()-e.outnumberedAt > majorityTimeout:
		e.outnumberedAt = 0
		e.node.Spawn(func() { e.stepDown(term) })
	}
	return false
}

// canCommit goes by the members at the end of the log, as raft does. Those cost more to ask for, and
// differ from the applied members only while something waits for raft.
func (e *Elections) canCommit() bool {
	if e.futures.Load() == 0 {
		return e.HasQuorum()
	}
	return e.isMajorityAlive(e.latestMembers())
}

// stepDown makes this replica a follower of nobody in a term, unless it has reached a later
// one. A vote that it has cast in that term stands.
func (e *Elections) stepDown(term keyspace.Term) {
	deliver[raft.AppendEntriesResponse](e.instance, &raft.AppendEntriesRequest{RPCHeader: anonymous, Term: uint64(term)})
}

// raiseTerm makes this replica a follower of nobody in a later term, as any message
// from that term would.
func (e *Elections) raiseTerm(term keyspace.Term) {
	if term > e.Term() {
		e.stepDown(term)
	}
}

// HoldPolls keeps this replica from polling for a while, to let another win.
func (e *Elections) HoldPolls(d time.Duration) { e.pollAfter.Store(int64(e.uptime() + d)) }

// PollIfDue starts a poll in the background, unless one is under way or polls are held.
func (e *Elections) PollIfDue() {
	if e.uptime() >= time.Duration(e.pollAfter.Load()) && e.polling.CompareAndSwap(false, true) {
		e.node.Spawn(func() {
			defer e.polling.Store(false)
			e.poll()
		})
	}
}

func (e *Elections) poll() {
	term, members := e.Term(), e.latestMembers()
	// The longer there has been no leader, the less often it is worth asking.
	pause := min(max(e.heartbeats.Leaderless()/8, TickInterval/2), time.Second)
	e.HoldPolls(pause/2 + rand.N(pause))

	// With more than three voters, two polls at once can each find a majority. So a replica that has
	// said yes to another poll meanwhile gives its own up.
	grantedBefore := e.granted.Load()
	won, highest := e.canvass(members, term)
	switch {
	case highest > term:
		e.raiseTerm(highest)
	case won && e.granted.Load() == grantedBefore && e.Term() == term && e.heartbeats.liveLeader() == nil:
		e.Campaign()
	}
}

// canvass reports whether a majority would vote for this replica, and the highest term among those who
// would. Learners and removed replicas ask too, since the answers tell them if they are no longer
// members.
func (e *Elections) canvass(members keyspace.Descriptor, term keyspace.Term) (granted bool, highest keyspace.Term) {
	var lastIndex keyspace.Index
	var lastTerm keyspace.Term
	if e.mayWin() { // otherwise a grant would only hold up the polls of those who may
		lastIndex, lastTerm = e.lastEntry()
	}
	replies := make(chan *peerpb.Message, len(members.Replicas))
	asked, missing := 0, members.Quorum()
	for _, member := range members.Replicas {
		switch {
		case member.Learner:
		case member.Node == e.node.ID:
			missing--
		default:
			m := e.message(member, term)
			m.Body = &peerpb.Message_Vote{Vote: &peerpb.Vote{Stage: peerpb.Vote_STAGE_POLL, LastIndex: uint64(lastIndex), LastTerm: uint64(lastTerm)}}
			e.node.Network.Ask(member.Node, m, func(reply *peerpb.Message) { replies <- reply })
			asked++
		}
	}
	ctx, cancel := context.WithTimeout(e.ctx, min(max(e.heartbeats.Leaderless()/2, shortestPoll), longestPoll))
	defer cancel()
	for ; asked > 0 && missing > 0; asked-- {
		select {
		case reply := <-replies:
			answer := reply.GetAnswer()
			if answer.GetPartition() != nil {
				e.config.Learn(keyspace.DescriptorFrom(answer.Partition))
			}
			if e.counts(answer) {
				missing, highest = missing-1, max(highest, keyspace.Term(reply.Term))
			}
		case <-ctx.Done():
			return false, 0
		}
	}
	return missing <= 0, highest
}

// counts reports whether a voter's answer counts as a vote for this candidate.
func (e *Elections) counts(answer *peerpb.Answer) bool {
	if !answer.GetOk() || !e.comparer.lacks(answer.GetCommitted()) {
		return answer.GetOk()
	}
	e.config.Logger.Warn("this replica lacks an entry that a voter has committed, so it does not count that vote", "index", answer.Committed.Index)
	e.HoldPolls(lackingPause)
	return false
}

func (e *Elections) answerPoll(from keyspace.Replica, poll *peerpb.Vote) *peerpb.Answer {
	answer := new(peerpb.Answer)
	state := e.state()
	if !e.empty() {
		answer.Partition = state.Proto()
	}
	// A leader that polls has stepped down, whatever its last heartbeat said.
	if l := e.heartbeats.liveLeader(); e.Leading() || l != nil && l.Node != from.Node {
		return answer
	}
	index, term := e.lastEntry()
	order := cmp.Or(cmp.Compare(keyspace.Term(poll.LastTerm), term), cmp.Compare(keyspace.Index(poll.LastIndex), index))
	// If two replicas with equal logs poll at once, only one may win, or they would split the vote.
	yields := !e.polling.Load() || !e.mayWin() || e.rank(from.Node) < e.rank(e.node.ID)
	answer.Ok = order > 0 || order == 0 && yields
	if answer.Ok {
		e.granted.Add(1)
		e.HoldPolls(ElectionAllowance/2 + rand.N(ElectionAllowance))
	}
	return answer
}

// rank orders nodes differently for each partition, which spreads the leaders.
func (e *Elections) rank(node keyspace.NodeID) uint64 {
	const golden = 0x9e3779b97f4a7c15
	mixed := (uint64(e.id)*golden + uint64(node)) * golden
	return (mixed ^ mixed>>32) * golden
}

func (e *Elections) mayLead() bool {
	self, _ := e.latestMembers().On(e.node.ID)
	return self == e.self && !e.node.Stalled() && e.node.Clock.Usable()
}

// mayWin is false also for a replica that reaches some voters, but too few.
func (e *Elections) mayWin() bool { return e.mayLead() && e.isMajorityAlive(e.latestMembers()) }

// Campaign starts an election at once, if this replica may lead.
func (e *Elections) Campaign() bool {
	if !e.mayLead() || e.Leading() {
		return false
	}
	e.HoldPolls(ElectionAllowance + rand.N(ElectionAllowance/2))
	// A candidate ignores TimeoutNow. And one that began this way stays a candidate after it
	// has lost, even while it takes the winner's entries, until its own timer runs out.
	if e.raft().State() == raft.Candidate {
		e.raiseTerm(e.Term() + 1)
	}
	return deliver[raft.TimeoutNowResponse](e.instance, &raft.TimeoutNowRequest{RPCHeader: anonymous}) != nil
}
