package consensus

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Raft sends a follower one append at a time, so an entry that is proposed during one waits for a whole
// round trip before it is sent. Raft's own pipeline mode would avoid that, but after any failure it
// sends nothing until its commit timer fires, which is slow here.
//
// So while several proposals are under way, the leader sends each new entry ahead, as soon as its log
// has it. When raft comes to ask for that entry, the outbox waits for the reply that is already on its
// way. An append that was sent ahead is an ordinary append, and only its success is ever used. After
// any other outcome it is forgotten, with all that followed it, and raft's request is sent as it is.

const (
	// MaxInFlight is how many proposals, or read rounds, a group should have under way at most.
	MaxInFlight = 8
	// On a network with a longer round trip than distantLatency, a group begins roundsPerTrip rounds
	// in each round trip.
	distantLatency = 3 * time.Millisecond
	roundsPerTrip  = 6
)

// Spacing returns how soon after one round the next should begin, given the network's latency. It
// returns 0 if the next should wait until the first has ended. That makes the largest batches, so it is
// best when the network is fast or the node is short of CPU.
func (n *Node) Spacing(latency time.Duration) time.Duration {
	if latency < distantLatency || n.Shortage.Short() {
		return 0
	}
	return latency / roundsPerTrip
}

// Spacing is Node.Spacing for this group's read rounds.
func (g *Group) Spacing() time.Duration { return g.node.Spacing(g.latency()) }

// EntrySpacing is Spacing for a leader's proposals. They may have to be further apart than read rounds,
// because every follower must take each of them, and syncs them one at a time.
func (g *Group) EntrySpacing() time.Duration {
	latency := g.latency()
	if g.node.Spacing(latency) == 0 {
		return 0
	}
	// Entries that came faster than the disks take them would only queue there.
	gap := time.Duration(g.usualProposal.Load()) - latency
	// A follower gets only so many entries in its own round trip, so the farthest one sets the pace.
	for _, member := range g.state().Replicas {
		if g.node.Network.Alive(member.Node) {
			gap = max(gap, g.node.Network.Latency(member.Node)/roundsPerTrip)
		}
	}
	if gap >= latency {
		return 0
	}
	return max(gap, 0)
}

// pipeline is the appends that a leader has sent ahead to one follower.
type pipeline struct {
	mu sync.Mutex
	// sent is the last entry that was sent in term, or 0 if nothing may be sent ahead.
	term keyspace.Term
	sent keyspace.Index
	// ahead will receive the replies for the entries up to sent, one for each, in order.
	ahead []chan *peerpb.Message
}

// restart notes that an append of raft's own is being sent, and forgets those that were sent ahead.
func (p *pipeline) restart(term keyspace.Term, last keyspace.Index) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.term, p.sent, p.ahead = term, last, nil
}

// take returns the channel for the reply to an entry, if that is the first that was sent ahead.
func (p *pipeline) take(term keyspace.Term, index keyspace.Index) (reply chan *peerpb.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.term == term && len(p.ahead) > 0 && index+keyspace.Index(len(p.ahead))-1 == p.sent {
		reply = p.ahead[0]
		p.ahead = slices.Delete(p.ahead, 0, 1)
	}
	return reply
}

// sendAhead sends each follower the entries up to last that it has not been sent. Raft's main goroutine
// calls it while it leads in term, so the log cannot change meanwhile.
func (f *Followers) sendAhead(term keyspace.Term, last keyspace.Index) {
	for _, member := range f.state().Replicas {
		if member.Node != f.node.ID {
			f.sendAheadTo(member, term, last)
		}
	}
}

func (f *Followers) sendAheadTo(to keyspace.Replica, term keyspace.Term, last keyspace.Index) {
	p := f.pipeline(to, term)
	p.mu.Lock()
	defer p.mu.Unlock()
	// A follower that is further behind does better with raft's large appends.
	for p.term == term && p.sent != 0 && p.sent < last && last-p.sent+keyspace.Index(len(p.ahead)) <= MaxInFlight {
		var previous, entry raft.Log
		if f.log.GetLog(uint64(p.sent), &previous) != nil || f.log.GetLog(uint64(p.sent+1), &entry) != nil || entry.Type != raft.LogCommand {
			return
		}
		m := f.message(to, term)
		m.Urgent, m.Body = f.hurried(), &peerpb.Message_Append{Append: &peerpb.Append{
			PreviousIndex: previous.Index, PreviousTerm: previous.Term, PreviousFingerprint: uint32(f.log.Fingerprint(p.sent)),
			Commit: f.raft().CommitIndex(), Entries: []*peerpb.LogEntry{{Term: entry.Term, Type: uint32(entry.Type), Data: entry.Data}},
		}}
		replies := make(chan *peerpb.Message, 1)
		f.node.Network.Ask(to.Node, m, func(reply *peerpb.Message) { replies <- reply })
		p.sent, p.ahead = p.sent+1, append(p.ahead, replies)
	}
}

// useAhead answers raft's request from an append that was sent ahead, and reports whether it could. It
// shortens the request to that one entry. Raft reads the entries only afterwards, and then asks again
// for the rest.
func (o outbox) useAhead(to keyspace.Replica, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) bool {
	term, index := keyspace.Term(request.Term), keyspace.Index(request.PrevLogEntry+1)
	if len(request.Entries) == 0 {
		return false
	}
	replies := o.followers.pipeline(to, term).take(term, index)
	if replies == nil {
		return false
	}
	select {
	case reply := <-replies:
		// A follower that names a committed entry must be checked, which the ordinary path does.
		if answer := reply.GetAnswer(); !answer.GetOk() || answer.Committed != nil || reply.Term > request.Term || !o.log.awaitDurable(index) {
			return false
		}
	case <-o.ctx.Done():
		return false
	}
	o.followers.matched(to, term, index, logCheck{})
	request.Entries = request.Entries[:1]
	*response = raft.AppendEntriesResponse{Term: request.Term, LastLog: uint64(index), Success: true}
	return true
}

// latency returns how long the network alone makes a round take. For a leader that is the round trip to
// the farthest voter of the nearest majority, and for a follower it is the round trip to its leader.
func (g *Group) latency() time.Duration {
	if !g.Leading() {
		return g.node.Network.Latency(g.Heartbeats.leader.Load().Node)
	}
	state := g.state()
	trips := make([]time.Duration, 0, 8)
	for _, member := range state.Replicas {
		if !member.Learner && g.node.Network.Alive(member.Node) {
			trips = append(trips, g.node.Network.Latency(member.Node))
		}
	}
	if len(trips) == 0 || len(trips) < state.Quorum() {
		return 0
	}
	slices.Sort(trips)
	return trips[state.Quorum()-1]
}
