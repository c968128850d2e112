package partition

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// A replica that has lost its leader does not wait for raft's timer. It polls the
// others: have they lost it too, and is this log as good as theirs? If a majority
// says so, it starts an election at once. A poll changes no state, so one replica
// that is cut off disturbs nobody, and safety rests on raft's vote as ever.

const (
	watchInterval = 100 * time.Millisecond
	// electionAllowance is how long a replica leaves an election under way to finish.
	electionAllowance = 500 * time.Millisecond
	// A poll waits for its answers half as long as there has been no leader, within these
	// bounds, since the cause may be slow links.
	shortestPoll, longestPoll = 500 * time.Millisecond, 4 * time.Second
	// A leader that has no majority alive for this long steps down.
	majorityPatience = 2 * time.Second
	// An empty replica that nobody calls leaves memory. Its vote stays on disk.
	emptyLife = time.Minute
)

func (h *Host) watchLeaders() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		h.watchDisk()
		for _, r := range h.replicas() {
			r.watch()
		}
		select {
		case <-ticker.C:
		case <-h.suspicion:
		case <-h.ctx.Done():
			return
		}
	}
}

func (r *Replica) watch() {
	r.watchMajority()
	switch {
	case r.host.quarantine.holds(r), !r.host.config.Transport.Introduced():
	case r.host.stalled():
		r.writes.drain()
	case r.Leading():
		r.resumeMerge()
	case r.liveLeader() != nil:
	case r.empty():
		if r.leaderless() > emptyLife {
			r.host.forget(r)
		}
	case r.uptime() >= time.Duration(r.pollAfter.Load()) && r.polling.CompareAndSwap(false, true):
		r.host.spawn(func() {
			defer r.polling.Store(false)
			r.poll()
		})
	}
}

// watchMajority ends a lead that can commit nothing, which answers the writes that wait for it.
func (r *Replica) watchMajority() {
	switch term, leading := r.leadingTerm(); {
	case !leading || r.canCommit():
		r.outnumberedAt = 0
	case r.outnumberedAt == 0:
		r.outnumberedAt = r.uptime()
	case r.uptime()-r.outnumberedAt > majorityPatience:
		r.outnumberedAt = 0
		r.host.spawn(func() { r.stepDown(term) })
	}
}

// canCommit goes by the members at the end of the log, as raft does. They differ from the
// applied ones only while something waits for raft, and are dearer to ask for.
func (r *Replica) canCommit() bool {
	if r.futures.Load() == 0 {
		return r.hasQuorum()
	}
	return r.isMajorityAlive(r.latestMembers())
}

// stepDown makes this replica a follower of nobody in a term, unless it has reached a later
// one. A vote that it has cast in that term stands.
func (r *Replica) stepDown(term keyspace.Term) {
	deliver[raft.AppendEntriesResponse](r, &raft.AppendEntriesRequest{RPCHeader: anonymous, Term: uint64(term)})
}

func (r *Replica) holdPolls(d time.Duration) { r.pollAfter.Store(int64(r.uptime() + d)) }

// leaderless returns how long ago this replica last heard from a leader.
func (r *Replica) leaderless() time.Duration { return r.uptime() - r.leader.Load().heardAt }

// lastEntry returns the end of the log, or of the state if the log is empty.
func (r *Replica) lastEntry() (keyspace.Index, keyspace.Term) {
	state := r.state.Load()
	if index, term := r.log.Last(); index > state.Applied {
		return index, term
	}
	return state.Applied, state.AppliedTerm
}

func (r *Replica) poll() {
	term, members := r.term(), r.latestMembers()
	// The longer there has been no leader, the less often it is worth asking.
	pause := min(max(r.leaderless()/8, watchInterval/2), time.Second)
	r.holdPolls(pause/2 + rand.N(pause))

	granted, highest := r.canvass(members, term)
	switch {
	case highest > term:
		r.raiseTerm(highest)
	case granted && r.term() == term && r.liveLeader() == nil:
		r.campaign()
	}
}

// canvass reports whether a majority would vote for this replica, and the highest
// term that one of those willing has. Learners and removed replicas ask too, since
// the answers tell them if they are no longer members.
func (r *Replica) canvass(members keyspace.Descriptor, term keyspace.Term) (granted bool, highest keyspace.Term) {
	var lastIndex keyspace.Index
	var lastTerm keyspace.Term
	if r.mayLead() { // otherwise a grant would only hold up the polls of those who may
		lastIndex, lastTerm = r.lastEntry()
	}
	replies := make(chan *peerpb.Message, len(members.Replicas))
	asked, missing := 0, members.Quorum()
	for _, member := range members.Replicas {
		switch {
		case member.Learner:
		case member.Node == r.node():
			missing--
		default:
			m := outbox{r}.message(member, term)
			m.Body = &peerpb.Message_Vote{Vote: &peerpb.Vote{Stage: peerpb.Vote_STAGE_POLL, LastIndex: uint64(lastIndex), LastTerm: uint64(lastTerm)}}
			r.host.config.Transport.Ask(member.Node, m, func(reply *peerpb.Message) { replies <- reply })
			asked++
		}
	}
	ctx, cancel := context.WithTimeout(r.ctx, min(max(r.leaderless()/2, shortestPoll), longestPoll))
	defer cancel()
	for ; asked > 0 && missing > 0; asked-- {
		select {
		case reply := <-replies:
			answer := reply.GetAnswer()
			if answer.GetPartition() != nil {
				r.host.judge(r, keyspace.DescriptorFrom(answer.Partition))
			}
			if (comparer{r}).granted(answer) {
				missing, highest = missing-1, max(highest, keyspace.Term(reply.Term))
			}
		case <-ctx.Done():
			return false, 0
		}
	}
	return missing <= 0, highest
}

func (r *Replica) answerPoll(from keyspace.Replica, poll *peerpb.Vote) *peerpb.Answer {
	answer := new(peerpb.Answer)
	state := r.state.Load()
	if !r.empty() {
		answer.Partition = state.Descriptor.Proto()
	}
	// A leader that polls has stepped down, whatever it claimed last.
	if l := r.liveLeader(); r.Leading() || l != nil && l.Node != from.Node {
		return answer
	}
	index, term := r.lastEntry()
	order := cmp.Or(cmp.Compare(keyspace.Term(poll.LastTerm), term), cmp.Compare(keyspace.Index(poll.LastIndex), index))
	// Of two that poll at once with equal logs only one may win, or they split the vote.
	yields := !r.polling.Load() || !r.mayLead() || r.rank(from.Node) < r.rank(r.node())
	answer.Ok = order > 0 || order == 0 && yields
	if answer.Ok {
		r.holdPolls(electionAllowance/2 + rand.N(electionAllowance))
	}
	return answer
}

// rank orders nodes differently for each partition, which spreads the leaders.
func (r *Replica) rank(node keyspace.NodeID) uint64 {
	const golden = 0x9e3779b97f4a7c15
	mixed := (uint64(r.id)*golden + uint64(node)) * golden
	return (mixed ^ mixed>>32) * golden
}

func (r *Replica) mayLead() bool {
	self, _ := r.latestMembers().On(r.node())
	return self == r.member() && !r.host.stalled() && r.host.config.Clock.Usable()
}

// campaign starts an election at once, if this replica may lead.
func (r *Replica) campaign() bool {
	if !r.mayLead() || r.Leading() {
		return false
	}
	r.holdPolls(electionAllowance + rand.N(electionAllowance/2))
	// A candidate ignores TimeoutNow. And one that began this way stays a candidate after it
	// has lost, even while it takes the winner's entries, until its own timer runs out.
	if r.raft().State() == raft.Candidate {
		r.raiseTerm(r.term() + 1)
	}
	return deliver[raft.TimeoutNowResponse](r, &raft.TimeoutNowRequest{RPCHeader: anonymous}) != nil
}

// raiseTerm makes this replica a follower of nobody in a later term, as any message
// from that term would.
func (r *Replica) raiseTerm(term keyspace.Term) {
	if term > r.term() {
		r.stepDown(term)
	}
}
