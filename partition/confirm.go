package partition

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Before a leader answers reads it must hear from a majority of voters, in messages
// sent after the reads arrived, that none has seen a later term. Then no other
// leader can have been elected before the reads arrived, whatever any clock says.
//
// Raft's VerifyLeader is not such a check: it counts learners, and replies to
// requests that were sent before the call.

// A leader asks just enough voters, the quickest. It asks the rest too if one of those
// declines, or has not answered in this time.
const confirmPatience = 25 * time.Millisecond

// round is one leader's question to its voters.
type round struct {
	// missing is how many more must confirm, and spare how many more may fail to.
	missing, spare atomic.Int32
	verdict        chan bool
	// doubt receives when one has failed to.
	doubt signal
}

func (r *round) count(confirmed bool) {
	if confirmed && r.missing.Add(-1) == 0 || !confirmed && r.spare.Add(-1) == -1 {
		r.verdict <- confirmed
	} else if !confirmed {
		r.doubt.raise()
	}
}

// confirmTerm reports whether this replica's term still stood at some moment after
// the call began.
func (r *Replica) confirmTerm(term keyspace.Term) bool {
	// The applied members are at most one change behind the log's, since changes are
	// made one at a time. So their majorities meet those of any successor.
	state := r.state.Load()
	others, missing, now := make([]voter, 0, 4), state.Quorum(), r.uptime()
	for _, member := range state.Replicas {
		switch {
		case member.Learner:
		case member.Node == r.node():
			missing--
		default:
			c := r.host.confirmers.of(r.host, member.Node)
			others = append(others, voter{member.ID, c, c.delay(now)})
		}
	}
	if r.term() != term { // this replica's own confirmation
		return false
	}
	if missing == 0 {
		return true
	}
	question := &round{verdict: make(chan bool, 1), doubt: newSignal()}
	question.missing.Store(int32(missing))
	question.spare.Store(int32(len(others) - missing))
	slices.SortFunc(others, func(a, b voter) int { return cmp.Compare(a.delay, b.delay) })
	ask := func(voters []voter) {
		for _, v := range voters {
			v.confirmer.ask(&peerpb.Claim{Partition: uint64(r.id), ToReplica: uint64(v.id), Term: uint64(term)}, question)
		}
	}
	ask(others[:missing])
	patience := time.NewTimer(confirmPatience)
	defer patience.Stop()
	for spare := others[missing:]; ; spare = nil {
		select {
		case confirmed := <-question.verdict:
			return confirmed
		case <-r.ctx.Done():
			return false
		case <-question.doubt:
		case <-patience.C:
		}
		ask(spare)
	}
}

type voter struct {
	id        keyspace.ReplicaID
	confirmer *confirmer
	delay     time.Duration
}

// confirmer carries the questions of all partitions to one peer. It has one message
// under way; what comes meanwhile goes in the next. A slow peer delays only its own
// answers.
type confirmer struct {
	host *Host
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
	claim *peerpb.Claim
	round *round
}

type confirmers struct{ byPeer sync.Map }

func (c *confirmers) of(h *Host, peer keyspace.NodeID) *confirmer {
	found, ok := c.byPeer.Load(peer)
	if !ok {
		found, _ = c.byPeer.LoadOrStore(peer, &confirmer{host: h, peer: peer, waiting: map[keyspace.PartitionID]waitingRound{}})
	}
	typed, _ := found.(*confirmer)
	return typed
}

// delay ranks a peer for the next question. One that is about to be sent others comes first,
// since that costs no message.
func (c *confirmer) delay(now time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.host.config.Transport.Alive(c.peer):
		return never
	case c.busy && now-c.sentAt > confirmPatience:
		return now - c.sentAt
	case len(c.waiting) > 0:
		return c.usual / 4
	}
	return c.usual
}

func (c *confirmer) ask(claim *peerpb.Claim, r *round) {
	c.mu.Lock()
	c.waiting[keyspace.PartitionID(claim.Partition)] = waitingRound{claim, r}
	idle := !c.busy
	c.busy = true
	c.mu.Unlock()
	if idle {
		c.send()
	}
}

func (c *confirmer) send() {
	clock := c.host.config.Clock
	c.mu.Lock()
	if c.busy = len(c.waiting) > 0; !c.busy {
		c.mu.Unlock()
		return
	}
	confirm, rounds := new(peerpb.Confirm), make([]*round, 0, len(c.waiting))
	for _, w := range c.waiting {
		confirm.Claims, rounds = append(confirm.Claims, w.claim), append(rounds, w.round)
	}
	clear(c.waiting)
	c.sentAt = clock.Uptime()
	c.mu.Unlock()

	c.host.config.Transport.Ask(c.peer, &peerpb.Message{Body: &peerpb.Message_Confirm{Confirm: confirm}}, func(reply *peerpb.Message) {
		confirmed := reply.GetAnswer().GetConfirmed()
		c.mu.Lock()
		c.usual += (min(clock.Uptime()-c.sentAt, confirmPatience) - c.usual) / 8
		c.mu.Unlock()
		for i, r := range rounds {
			r.count(i < len(confirmed) && confirmed[i])
		}
		c.send()
	})
}

// answerConfirm confirms a term only for a replica that is running here. Raft raises
// its term before it votes in the new one.
func (h *Host) answerConfirm(confirm *peerpb.Confirm) *peerpb.Answer {
	answer := &peerpb.Answer{Confirmed: make([]bool, len(confirm.Claims))}
	for i, claim := range confirm.Claims {
		r := h.running(keyspace.PartitionID(claim.Partition), keyspace.ReplicaID(claim.ToReplica))
		answer.Confirmed[i] = r != nil && r.term() <= keyspace.Term(claim.Term) && r.ctx.Err() == nil
	}
	return answer
}
