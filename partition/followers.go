package partition

import (
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// laggingBytes is how much log a follower may lack and still count as keeping up.
	laggingBytes = 8 << 20
	// catchUpAllowance is how long after its snapshot the log is kept for a follower.
	catchUpAllowance = 15 * time.Second
)

// followers is a leader's view of the other replicas, which raft does not show.
type followers struct {
	mu   sync.Mutex
	term keyspace.Term
	byID map[keyspace.Replica]*follower
}

type follower struct {
	// match is the last entry known to be in its log, or 0.
	match keyspace.Index
	// needsSnapshot holds from when the log is of no use to it until it has one.
	needsSnapshot bool
	// While a snapshot is sent, and until heldUntil, it needs the log from heldFrom.
	heldFrom  keyspace.Index
	heldUntil time.Duration
}

// with runs visit on a follower. What was known in an earlier term is forgotten,
// and what is reported from one is ignored.
func (f *followers) with(member keyspace.Replica, term keyspace.Term, visit func(*follower)) {
	member.Learner = false
	f.mu.Lock()
	defer f.mu.Unlock()
	if term < f.term {
		return
	}
	if term > f.term || len(f.byID) > 64 {
		f.term, f.byID = term, map[keyspace.Replica]*follower{}
	}
	if f.byID[member] == nil {
		f.byID[member] = new(follower)
	}
	visit(f.byID[member])
}

func (f *followers) matched(member keyspace.Replica, term keyspace.Term, index keyspace.Index) {
	f.with(member, term, func(f *follower) { f.match, f.needsSnapshot = max(f.match, index), false })
}

func (r *Replica) follower(member keyspace.Replica) (copied follower) {
	r.followers.with(member, r.term(), func(f *follower) { copied = *f })
	return copied
}

// settledIndex returns the index below which no replica needs the log.
func (r *Replica) settledIndex() keyspace.Index {
	if !r.Leading() {
		return keyspace.Index(r.settled.Load())
	}
	state := r.state.Load()
	settled := state.Applied
	for _, member := range state.Replicas {
		if member.Node != r.node() {
			settled = min(settled, r.follower(member).match)
		}
	}
	return settled
}

// heldIndex returns the lowest index that a follower needs after its snapshot.
func (r *Replica) heldIndex() (index keyspace.Index, held bool) {
	for _, member := range r.state.Load().Replicas {
		if f := r.follower(member); f.heldUntil > r.uptime() {
			if from := max(f.heldFrom, f.match); !held || from < index {
				index, held = from, true
			}
		}
	}
	return index, held
}

func (r *Replica) keepsUp(member keyspace.Replica) bool {
	f := r.follower(member)
	return r.host.config.Transport.Alive(member.Node) && !f.needsSnapshot && (f.match == 0 || r.log.BytesFrom(f.match+1) < laggingBytes)
}

func (r *Replica) lagging() []keyspace.NodeID {
	var nodes []keyspace.NodeID
	for _, member := range r.state.Load().Replicas {
		if member.Node != r.node() && !r.keepsUp(member) {
			nodes = append(nodes, member.Node)
		}
	}
	return nodes
}
