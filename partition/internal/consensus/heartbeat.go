package consensus

import (
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/rpc/transport"
)

// Heartbeats are coalesced. Instead of one raft heartbeat for each partition, a node sends each peer
// one message that lists all the partitions it leads. An item of that list, a peerpb.GroupHeartbeat, takes a
// few bytes. It also carries the commit index, which raft's heartbeats do not.

// A leader whose node is alive is doubted after this long without a heartbeat.
const leaderTimeout = transport.HeartbeatTimeout + transport.HeartbeatInterval

// Heartbeats makes a leader's heartbeats, and keeps what a follower learns from them.
type Heartbeats struct {
	*instance
	followers *Followers

	leader atomic.Pointer[leader]
	// heardAt is the uptime at which a leader was last heard from, or else that of the start.
	heardAt atomic.Int64
	// settled is the index below which no replica needs the log, as the leader last said.
	settled atomic.Uint64
	// passing is set while a heartbeat is on its way to raft.
	passing atomic.Bool
	// early is the last heartbeat whose commit index lay beyond this replica's log, or nil.
	early atomic.Pointer[peerpb.GroupHeartbeat]
}

// leader is the leader that was last heard from. At first it is zero.
type leader struct {
	keyspace.Replica
	term keyspace.Term
}

// heardLeader notes a message from a leader. It reports false if the leader's term is over.
func (h *Heartbeats) heardLeader(from keyspace.Replica, term keyspace.Term) bool {
	known := h.leader.Load()
	if term < h.Term() || term < known.term {
		return false
	}
	h.heardAt.Store(int64(h.uptime()))
	if term != known.term || from != known.Replica {
		h.leader.Store(&leader{Replica: from, term: term})
		h.Notify()
	}
	return true
}

// liveLeader returns another replica that leads, unless there is reason to doubt it.
func (h *Heartbeats) liveLeader() *leader {
	l := h.leader.Load()
	if l.Node == 0 || l.term < h.Term() || h.Leaderless() > leaderTimeout || !h.node.Network.Alive(l.Node) {
		return nil
	}
	return l
}

// HasLeader reports whether another replica is known to lead.
func (h *Heartbeats) HasLeader() bool { return h.liveLeader() != nil }

// TrustLeft returns for how long HasLeader will hold without another heartbeat, unless the group or a link
// changes. It is not positive if there is no leader.
func (h *Heartbeats) TrustLeft() time.Duration {
	if !h.HasLeader() {
		return 0
	}
	return leaderTimeout - h.Leaderless()
}

// Leaderless returns how long ago this replica last heard from a leader.
func (h *Heartbeats) Leaderless() time.Duration { return h.uptime() - time.Duration(h.heardAt.Load()) }

// SettledIndex returns the index below which no replica needs the log.
func (h *Heartbeats) SettledIndex() keyspace.Index {
	if !h.Leading() {
		return keyspace.Index(h.settled.Load())
	}
	state := h.state()
	settled := state.Applied
	for _, member := range state.Replicas {
		if member.Node != h.node.ID {
			settled = min(settled, h.followers.Progress(member).Match)
		}
	}
	return settled
}

// Each makes a heartbeat for each follower, if this replica leads.
func (h *Heartbeats) Each(send func(keyspace.NodeID, *peerpb.GroupHeartbeat)) {
	term, leading := h.LeadingTerm()
	if !leading {
		return
	}
	commit, _ := h.commitIndex(term)
	settled := h.SettledIndex()
	for _, member := range h.state().Replicas {
		if member.Node != h.node.ID {
			send(member.Node, &peerpb.GroupHeartbeat{
				Partition: uint64(h.id), FromReplica: uint64(h.self.ID), ToReplica: uint64(member.ID),
				Term: uint64(term), Commit: uint64(commit), Settled: uint64(settled),
			})
		}
	}
}

// SendNow tells the followers of the commit index now, rather than with the node's next heartbeat.
func (h *Heartbeats) SendNow() {
	h.Each(func(to keyspace.NodeID, heartbeat *peerpb.GroupHeartbeat) {
		h.node.Network.Send(to, &peerpb.Message{Urgent: true, Body: &peerpb.Message_GroupHeartbeat{GroupHeartbeat: heartbeat}})
	})
}

// Receive takes a leader's heartbeat. A leader whose term is over is told so. The result may be
// offered that node's next heartbeats for this group.
func (h *Heartbeats) Receive(from keyspace.Replica, heartbeat *peerpb.GroupHeartbeat) Repeat {
	changes := h.changes.Load()
	term, commit := keyspace.Term(heartbeat.Term), keyspace.Index(heartbeat.Commit)
	if current := h.heardLeader(from, term); h.config.Quarantined() {
		return Repeat{} // a quarantined replica only needs to know where to send its callers
	} else if !current {
		stale := h.message(from, h.Term())
		stale.Body = &peerpb.Message_StaleTerm{StaleTerm: &peerpb.StaleTerm{}}
		h.node.Network.Send(from.Node, stale)
		return Repeat{}
	}
	if h.settled.Swap(heartbeat.Settled) != heartbeat.Settled {
		h.NoteChange()
	}
	if commit > h.LastIndex() {
		h.early.Store(heartbeat) // before the log is looked at again, so that an append in between is not missed
	}
	group := h.raft()
	// A candidate that has lost stays one until raft's timer ends, and takes appends as a follower does.
	following := group.State() != raft.Leader && h.Term() == term && time.Since(group.LastContact()) < raftTimeout/2
	if !following || h.mayCommit(commit) {
		h.passToRaft(from, term, commit)
		return Repeat{}
	}
	return Repeat{content: contentOf(heartbeat), until: h.uptime() + repeatLife, changes: &h.changes, seenChanges: changes, heardAt: &h.heardAt}
}

// appended is called after a leader's append. The leader may have committed those entries with another
// follower, and its heartbeat may have come first. They are then applied now, and not after the next heartbeat.
func (h *Heartbeats) appended(from keyspace.Replica, term keyspace.Term) {
	if early := h.early.Load(); keyspace.Term(early.GetTerm()) == term && h.mayCommit(keyspace.Index(early.GetCommit())) {
		h.passToRaft(from, term, keyspace.Index(early.GetCommit()))
	}
}

// passToRaft hands raft an empty append in the leader's name. The commit index, whose entry is of the
// leader's term, goes in as the previous entry too, so that raft checks its log before it believes the
// index. Raft may be busy, so this happens in the background, one at a time. Waiters are notified when
// raft has accepted it.
func (h *Heartbeats) passToRaft(from keyspace.Replica, term keyspace.Term, commit keyspace.Index) {
	if !h.passing.CompareAndSwap(false, true) {
		return
	}
	request := &raft.AppendEntriesRequest{RPCHeader: headerFrom(from), Term: uint64(term)}
	if h.mayCommit(commit) {
		request.PrevLogEntry, request.PrevLogTerm, request.LeaderCommitIndex = uint64(commit), uint64(term), uint64(commit)
	}
	h.node.Spawn(func() {
		response := deliver[raft.AppendEntriesResponse](h.instance, request)
		h.passing.Store(false)
		if response != nil && response.Success {
			h.Notify()
		}
	})
}
