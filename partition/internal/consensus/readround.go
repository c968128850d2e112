package consensus

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// This is the ReadIndex round. Before a leader answers reads it must hear from a majority of voters,
// in messages sent after the reads arrived, that none has seen a later term. Then no other leader can
// have been elected before the reads arrived, whatever any clock says.
//
// Raft's VerifyLeader is not such a check: it counts learners, and replies to
// requests that were sent before the call.

// A leader asks only as many voters as it needs, the quickest first. It asks the rest too if one of
// those declines, or is this late with its answer.
const slowVoterTimeout = 25 * time.Millisecond

// round counts the voters' answers to one leader.
type round struct {
	// missing is how many more must confirm, and spare how many more may fail to.
	missing, spare atomic.Int32
	verdict        chan bool
	// doubt receives when one has failed to.
	doubt syncx.Signal
	// over is set once nobody waits for the verdict.
	over atomic.Bool
}

func (r *round) count(confirmed bool) {
	if confirmed && r.missing.Add(-1) == 0 || !confirmed && r.spare.Add(-1) == -1 {
		r.verdict <- confirmed
	} else if !confirmed {
		r.doubt.Raise()
	}
}

// confirmTerm reports whether this replica's term was still the latest at some moment after the call
// began.
func (r *Reads) confirmTerm(term keyspace.Term) bool {
	// The applied members are at most one change behind those of the log, since changes are made one
	// at a time. So any majority of them overlaps any majority that could elect a successor.
	state := r.state()
	others, missing, now := make([]voter, 0, 4), state.Quorum(), r.uptime()
	for _, member := range state.Replicas {
		switch {
		case member.Learner:
		case member.Node == r.node.ID:
			missing--
		default:
			c := r.node.termChecker(member.Node)
			others = append(others, voter{member.ID, c, c.delay(now)})
		}
	}
	if r.Term() != term { // this replica's own confirmation
		return false
	}
	if missing == 0 {
		return true
	}
	question := &round{verdict: make(chan bool, 1), doubt: syncx.NewSignal()}
	defer question.over.Store(true)
	question.missing.Store(int32(missing))
	question.spare.Store(int32(len(others) - missing))
	slices.SortFunc(others, func(a, b voter) int { return cmp.Compare(a.delay, b.delay) })
	ask := func(voters []voter) {
		for _, v := range voters {
			v.checker.ask(termQuestion{r.id, v.id, term}, question, r.hurried())
		}
	}
	ask(others[:missing])
	timeout := time.NewTimer(slowVoterTimeout + 2*r.node.Network.Latency(others[missing-1].checker.peer))
	defer timeout.Stop()
	for spare := others[missing:]; ; spare = nil {
		select {
		case confirmed := <-question.verdict:
			return confirmed
		case <-r.ctx.Done():
			return false
		case <-question.doubt:
		case <-timeout.C:
		}
		ask(spare)
	}
}

// ConfirmsTerm is a voter's side of the round: it reports whether this replica is running and has seen
// no later term. Raft raises its term before it votes in a new one.
func (r *Reads) ConfirmsTerm(term keyspace.Term) bool { return r.Term() <= term && r.ctx.Err() == nil }

type voter struct {
	id      keyspace.ReplicaID
	checker *termChecker
	delay   time.Duration
}

// termChecker batches the rounds of all partitions that ask one peer. It has one message under way to
// a peer that is near, and the questions that come meanwhile go in the next. To a distant peer it
// sends several in one round trip. A slow peer delays only its own answers.
type termChecker struct {
	node *Node
	peer keyspace.NodeID

	mu sync.Mutex
	// inFlight counts the messages under way. progressAt is when the first of them was sent, or when the
	// last reply came.
	inFlight   int
	progressAt time.Duration
	usual      time.Duration // a moving average of the round trips
	// spacing runs from when a message is sent to a distant peer until the next may be.
	spacing bool
	// waiting has the rounds that wait for the next message, and urgent says that one of them is.
	waiting map[termQuestion][]*round
	urgent  bool
}

// termQuestion asks a replica whether it has seen no term after this one.
type termQuestion struct {
	partition keyspace.PartitionID
	replica   keyspace.ReplicaID
	term      keyspace.Term
}

func (n *Node) termChecker(peer keyspace.NodeID) *termChecker {
	found, ok := n.termCheckers.Load(peer)
	if !ok {
		found, _ = n.termCheckers.LoadOrStore(peer, &termChecker{node: n, peer: peer, waiting: map[termQuestion][]*round{}})
	}
	typed, _ := found.(*termChecker)
	return typed
}

// delay ranks a peer for the next question. A peer that is about to be sent other questions comes
// first, since asking it costs no further message.
func (c *termChecker) delay(now time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.node.Network.Alive(c.peer):
		return never
	case c.inFlight > 0 && now-c.progressAt > slowVoterTimeout+c.node.Network.Latency(c.peer):
		return now - c.progressAt
	case len(c.waiting) > 0:
		return c.usual / 4
	}
	return c.usual
}

func (c *termChecker) ask(question termQuestion, r *round, urgent bool) {
	c.mu.Lock()
	// Rounds that other voters have decided would pile up behind a slow peer.
	rounds := slices.DeleteFunc(c.waiting[question], func(old *round) bool { return old.over.Load() })
	c.waiting[question], c.urgent = append(rounds, r), c.urgent || urgent
	c.unlockAndSend()
}

// unlockAndSend sends the waiting questions, if another message may go now.
func (c *termChecker) unlockAndSend() {
	latency := c.node.Network.Latency(c.peer)
	gap := c.node.Spacing(latency)
	if len(c.waiting) == 0 || c.inFlight > 0 && (gap == 0 || c.spacing || c.inFlight >= 4*MaxInFlight) {
		c.mu.Unlock()
		return
	}
	check, rounds := new(peerpb.TermCheck), make([][]*round, 0, len(c.waiting))
	for q, waiting := range c.waiting {
		check.Groups = append(check.Groups, &peerpb.GroupHeartbeat{Partition: uint64(q.partition), ToReplica: uint64(q.replica), Term: uint64(q.term)})
		rounds = append(rounds, waiting)
	}
	m, sentAt := &peerpb.Message{Urgent: c.urgent, Body: &peerpb.Message_TermCheck{TermCheck: check}}, c.node.Clock.Uptime()
	clear(c.waiting)
	if c.inFlight++; c.inFlight == 1 {
		c.progressAt = sentAt
	}
	if c.urgent = false; gap > 0 && !c.spacing {
		c.spacing = true
		// Each partition has waited for up to a gap already, so messages are spaced more closely.
		time.AfterFunc(gap/4, func() {
			c.mu.Lock()
			c.spacing = false
			c.unlockAndSend()
		})
	}
	c.mu.Unlock()

	c.node.Network.Ask(c.peer, m, func(reply *peerpb.Message) {
		confirmed := reply.GetAnswer().GetConfirmed()
		for i, waiting := range rounds {
			for _, r := range waiting {
				r.count(i < len(confirmed) && confirmed[i])
			}
		}
		c.mu.Lock()
		c.inFlight, c.progressAt = c.inFlight-1, c.node.Clock.Uptime()
		c.usual += (min(c.progressAt-sentAt, slowVoterTimeout+latency) - c.usual) / 8
		c.unlockAndSend()
	})
}
