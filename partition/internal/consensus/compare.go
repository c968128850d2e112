package consensus

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// Raft takes two entries with the same index and term to be the same, and a committed entry to be
// in the log of every later leader. A voter whose disk was rolled back makes both untrue: it can
// help to elect a second leader in one term, or one that lacks committed entries. So replicas
// compare the fingerprints of their entries wherever one relies on another:
//
//   - a follower checks each append, and each read index, against its own log;
//   - a leader checks a follower that says it has applied more than the append holds;
//   - a candidate counts no vote from a replica whose committed entries it lacks.
//
// Because of the last rule a majority agrees with any leader, so it is the follower that stops.

// comparer checks a replica's log against what its peers say of theirs.
type comparer struct {
	*instance
	// matchedAt is the uptime at which an append last showed the whole log to be the leader's.
	matchedAt atomic.Int64
}

// committed names an entry of this replica that is known to be committed.
func (c *comparer) committed(index keyspace.Index) *peerpb.CommittedEntry {
	return &peerpb.CommittedEntry{Index: uint64(index), Fingerprint: uint32(c.log.Fingerprint(index))}
}

// lacks reports whether this replica surely does not have an entry that a peer has committed.
func (c *comparer) lacks(entry *peerpb.CommittedEntry) bool {
	index := keyspace.Index(entry.GetIndex())
	last, _ := c.lastEntry()
	return index > last || c.log.Fingerprint(index).Differs(raftlog.Fingerprint(entry.GetFingerprint()))
}

// checkAppend returns an error if this replica and a leader do not have the same committed entries.
func (c *comparer) checkAppend(term keyspace.Term, a *peerpb.Append) error {
	state := c.state()
	if term < c.Term() { // raft refuses it, and a deposed leader may well lack committed entries
		return nil
	}
	check := func(index keyspace.Index, entryTerm keyspace.Term, theirs raftlog.Fingerprint) error {
		if index <= state.Applied && entryTerm > state.AppliedTerm {
			return errDiffers(index)
		}
		var ours raft.Log
		if !c.log.Fingerprint(index).Differs(theirs) || c.log.GetLog(uint64(index), &ours) != nil {
			return nil
		}
		differs := raftlog.FingerprintOf(keyspace.Term(ours.Term), ours.Data) != theirs
		if differs && (index <= state.Applied || keyspace.Term(ours.Term) == entryTerm || c.leftBehind()) {
			return errDiffers(index)
		}
		return nil
	}
	err := check(keyspace.Index(a.PreviousIndex), keyspace.Term(a.PreviousTerm), raftlog.Fingerprint(a.PreviousFingerprint))
	for i := 0; err == nil && i < len(a.Entries); i++ {
		entryTerm := keyspace.Term(a.Entries[i].Term)
		err = check(keyspace.Index(a.PreviousIndex)+keyspace.Index(1+i), entryTerm, raftlog.FingerprintOf(entryTerm, a.Entries[i].Data))
	}
	return err
}

func errDiffers(index keyspace.Index) error {
	return fmt.Errorf("its entry %d is not the one that the leader has", index)
}

// leftBehind reports whether the partition has gone on without this replica, with the help of a
// voter that was rolled back. The end of this replica's log may then be committed without its
// knowing, so it must not be overwritten.
func (c *comparer) leftBehind() bool {
	for _, node := range c.latestMembers().Voters() {
		if peer := c.node.Network.Quarantine(node); peer.ProvedAt > time.Duration(c.matchedAt.Load()) && peer.Runs(c.id) && !c.empty() {
			return true
		}
	}
	return false
}

// LeftBehind reports whether a snapshot could overwrite entries that only this replica still has.
func (g *Group) LeftBehind() bool { return g.comparer.leftBehind() }

// mayRead reports whether this follower, which has applied a read index, has the leader's entry there.
func (c *comparer) mayRead(term keyspace.Term, entry *peerpb.CommittedEntry) bool {
	index, state := keyspace.Index(entry.GetIndex()), c.state()
	switch {
	case entry == nil: // the leader speaks only the first protocol
		return true
	case c.lacks(entry):
		c.config.Diverged(errDiffers(index))
		return false
	}
	return c.log.Fingerprint(index) != 0 || state.Applied == index && state.AppliedTerm == term
}

// contradicts reports whether a follower has applied an entry that this leader lacks, and tells it
// so once an entry of the leader's own term has committed. Until then, the leader may be the stale one.
func (c *comparer) contradicts(follower keyspace.Replica, term keyspace.Term, applied *peerpb.CommittedEntry) bool {
	current := c.state().AppliedTerm == term
	if !c.lacks(applied) {
		return false
	}
	if now, leading := c.LeadingTerm(); current && leading && now == term {
		m := c.message(follower, term)
		m.Body = &peerpb.Message_Contradicted{Contradicted: applied}
		c.node.Network.Send(follower.Node, m)
	}
	return true
}
