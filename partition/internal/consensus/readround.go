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
// those declines, or has not answered in this time.
const slowVoterTimeout = 25 * time.Millisecond

// round counts the voters' answers to one leader.
type round struct {
	// missing is how many more must confirm, and spare how many more may fail to.
	missing, spare atomic.Int32
	verdict        chan bool
	// doubt receives when one has failed to.
	doubt syncx.Signal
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
	question.missing.Store(int32(missing))
	question.spare.Store(int32(len(others) - missing))
	slices.SortFunc(others, func(a, b voter) int { return cmp.Compare(a.delay, b.delay) })
	ask := func(voters []voter) {
		for _, v := range voters {
			v.checker.ask(&peerpb.GroupHeartbeat{Partition: uint64(r.id), ToReplica: uint64(v.id), Term: uint64(term)}, question)
		}
	}
	ask(others[:missing])
	timeout := time.NewTimer(slowVoterTimeout)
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

// termChecker batches the rounds of all partitions that ask one peer. It has one message under way,
// and the questions that come meanwhile go in the next. A slow peer delays only its own answers.
type termChecker struct {
	node *Node
	peer keyspace.NodeID

	mu     sync.Mutex
	busy   bool
	sentAt time.Duration
	usual  time.Duration // a moving average of the round trips
	// A replica asks again only once its last round is decided, so a later question
	// replaces an earlier one.
	waiting map[keyspace.PartitionID]waitingRound
}

type waitingRound struct {
	question *peerpb.GroupHeartbeat
	round    *round
}

func (n *Node) termChecker(peer keyspace.NodeID) *termChecker {
	found, ok := n.termCheckers.Load(peer)
	if !ok {
		found, _ = n.termCheckers.LoadOrStore(peer, &termChecker{node: n, peer: peer, waiting: map[keyspace.PartitionID]waitingRound{}})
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
	case c.busy && now-c.sentAt > slowVoterTimeout:
		return now - c.sentAt
	case len(c.waiting) > 0:
		return c.usual / 4
	}
	return c.usual
}

func (c *termChecker) ask(question *peerpb.GroupHeartbeat, r *round) {
	c.mu.Lock()
	c.waiting[keyspace.PartitionID(question.Partition)] = waitingRound{question, r}
	idle := !c.busy
	c.busy = true
	c.mu.Unlock()
	if idle {
		c.send()
	}
}

func (c *termChecker) send() {
	clock := c.node.Clock
	c.mu.Lock()
	if c.busy = len(c.waiting) > 0; !c.busy {
		c.mu.Unlock()
		return
	}
	check, rounds := new(peerpb.TermCheck), make([]*round, 0, len(c.waiting))
	for _, w := range c.waiting {
		check.Groups, rounds = append(check.Groups, w.question), append(rounds, w.round)
	}
	clear(c.waiting)
	c.sentAt = clock.Uptime()
	c.mu.Unlock()

	c.node.Network.Ask(c.peer, &peerpb.Message{Body: &peerpb.Message_TermCheck{TermCheck: check}}, func(reply *peerpb.Message) {
		confirmed := reply.GetAnswer().GetConfirmed()
		c.mu.Lock()
		c.usual += (min(clock.Uptime()-c.sentAt, slowVoterTimeout) - c.usual) / 8
		c.mu.Unlock()
		for i, r := range rounds {
			r.count(i < len(confirmed) && confirmed[i])
		}
		c.send()
	})
}
