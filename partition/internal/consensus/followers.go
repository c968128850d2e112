package consensus

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// laggingBytes is how much log a follower may lack and still count as keeping up.
	laggingBytes = 8 << 20
	// catchUpAllowance is how long after its snapshot the log is kept for a follower.
	catchUpAllowance = 15 * time.Second
)

// Followers is what a leader knows of the other replicas' logs. Raft does not show this.
type Followers struct {
	*instance

	mu   sync.Mutex
	term keyspace.Term
	byID map[keyspace.Replica]*Progress
	// awaited counts the calls of AwaitProgress that are under way.
	awaited atomic.Int32
}

// Progress is how far one follower has come in the present term.
type Progress struct {
	// Match is the last entry known to be in the follower's log, or 0.
	Match keyspace.Index
	// NeedsSnapshot is set from when the log is of no use to the follower until it has a snapshot.
	NeedsSnapshot bool
	// While a snapshot is sent, and until heldUntil, the follower needs the log from heldFrom on.
	heldFrom  keyspace.Index
	heldUntil time.Duration
	pipeline  *pipeline
	// checked is when an append last showed the follower's log to be this leader's.
	checked logCheck
}

// logCheck is the moment at which an append was sent.
type logCheck struct {
	at          time.Duration
	linkChanges uint64
}

func (r *instance) beginCheck() logCheck {
	return logCheck{r.uptime(), r.node.Network.LinkChangesSeen()}
}

// with runs visit on a follower. What was known in an earlier term is forgotten,
// and what is reported from one is ignored.
func (f *Followers) with(member keyspace.Replica, term keyspace.Term, visit func(*Progress)) {
	member.Learner = false
	f.mu.Lock()
	defer f.mu.Unlock()
	if term < f.term {
		return
	}
	if term > f.term || len(f.byID) > 64 {
		f.term, f.byID = term, map[keyspace.Replica]*Progress{}
	}
	if f.byID[member] == nil {
		f.byID[member] = &Progress{pipeline: new(pipeline)}
	}
	visit(f.byID[member])
}

// matched notes that a follower has the log up to an index. The check is zero unless an append showed that.
func (f *Followers) matched(member keyspace.Replica, term keyspace.Term, index keyspace.Index, check logCheck) {
	f.with(member, term, func(p *Progress) { p.Match, p.NeedsSnapshot, p.checked = max(p.Match, index), false, check })
	if f.NoteChange(); f.awaited.Load() > 0 {
		f.Notify()
	}
}

// stillHas reports whether asking a follower for its log up to an index could show nothing new. A replica
// loses entries only if its node restarts, which changes a link.
func (f *Followers) stillHas(member keyspace.Replica, term keyspace.Term, index keyspace.Index) (has bool) {
	now := f.beginCheck()
	f.with(member, term, func(p *Progress) {
		has = p.Match == index && p.checked.at != 0 && p.checked.linkChanges == now.linkChanges && now.at-p.checked.at < recheckInterval
	})
	return has
}

// AwaitProgress is Await for a condition that also depends on the followers' progress, and on which of
// them are alive. Nothing announces that a peer has come alive, so the condition is also checked on a timer.
func (f *Followers) AwaitProgress(ctx context.Context, condition func() bool) (held bool) {
	f.awaited.Add(1)
	defer f.awaited.Add(-1)
	for held = condition(); !held && ctx.Err() == nil && f.ctx.Err() == nil; {
		tick, cancel := context.WithTimeout(ctx, TickInterval)
		held = f.Await(tick, condition)
		cancel()
	}
	return held
}

// AwaitLog reports whether a follower gets all that the log has now, within transferTimeout.
func (f *Followers) AwaitLog(ctx context.Context, member keyspace.Replica) bool {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	last := f.LastIndex()
	return f.AwaitProgress(ctx, func() bool { return f.Progress(member).Match >= last })
}

// pipeline returns a follower's pipeline. For a term that is over, it returns one that nobody else has.
func (f *Followers) pipeline(member keyspace.Replica, term keyspace.Term) (found *pipeline) {
	if f.with(member, term, func(p *Progress) { found = p.pipeline }); found == nil {
		return new(pipeline)
	}
	return found
}

// Progress returns what is known of a follower.
func (f *Followers) Progress(member keyspace.Replica) (copied Progress) {
	f.with(member, f.Term(), func(p *Progress) { copied = *p })
	return copied
}

// HeldIndex returns the lowest index that a follower needs after its snapshot.
func (f *Followers) HeldIndex() (index keyspace.Index, held bool) {
	for _, member := range f.state().Replicas {
		if p := f.Progress(member); p.heldUntil > f.uptime() {
			if from := max(p.heldFrom, p.Match); !held || from < index {
				index, held = from, true
			}
		}
	}
	return index, held
}

// KeepsUp reports whether a follower is alive and lacks little of the log.
func (f *Followers) KeepsUp(member keyspace.Replica) bool {
	p := f.Progress(member)
	return f.node.Network.Alive(member.Node) && !p.NeedsSnapshot && (p.Match == 0 || f.log.BytesFrom(p.Match+1) < laggingBytes)
}

// Lagging returns the nodes of the followers that do not keep up.
func (f *Followers) Lagging() []keyspace.NodeID {
	var nodes []keyspace.NodeID
	for _, member := range f.state().Replicas {
		if member.Node != f.node.ID && !f.KeepsUp(member) {
			nodes = append(nodes, member.Node)
		}
	}
	return nodes
}

// sendSnapshot makes one attempt, and returns the index that the follower now has.
func (f *Followers) sendSnapshot(to keyspace.Replica, term keyspace.Term) (keyspace.Index, bool) {
	f.with(to, term, func(p *Progress) { p.NeedsSnapshot = true })
	f.NoteChange()
	// A new learner takes only a snapshot that lists it, so the entry that adds it must be applied first.
	f.AwaitFor(time.Second, func() bool {
		member, _ := f.state().On(to.Node)
		return member.ID == to.ID
	})
	if !f.node.Network.Alive(to.Node) || !f.node.SnapshotSlots.TryAcquire(1) {
		return 0, false
	}
	defer f.node.SnapshotSlots.Release(1)
	hold := func(from keyspace.Index, d time.Duration) {
		f.with(to, term, func(p *Progress) { p.heldFrom, p.heldUntil = from, f.uptime()+d })
	}
	hold(f.state().Applied, never)

	index, err := f.config.SendSnapshot(to)
	if err != nil {
		hold(0, 0)
		f.config.Logger.Debug("a snapshot was not taken", "to", to.Node, "error", err)
		return 0, false
	}
	hold(index, catchUpAllowance)
	f.matched(to, term, index, logCheck{})
	return index, true
}
