package consensus

import (
	"slices"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// Raft replicates an entry only once the leader's log has stored it, so a commit would cost
// two syncs in a row. Here the leader's append returns early, and its sync runs beside the
// followers'. Raft then counts the leader's copy too soon, which does no harm because:
//
//   - a commit needs another voter too, and raft hears of no follower's copy until the
//     leader's own is durable;
//   - a leader that loses the entry in a crash never leads that term again;
//   - before it answers or campaigns in a later term it stores that term, which syncs the entry.

// logStore is a replica's log as raft sees it.
type logStore struct {
	*raftlog.Log
	group     *instance
	followers *Followers
	// early is the last append that returned before its sync. Raft's main goroutine sets it.
	early atomic.Pointer[earlyAppend]
}

type earlyAppend struct {
	first  keyspace.Index
	synced <-chan struct{}
}

func (l *logStore) StoreLogs(entries []*raft.Log) error {
	l.group.node.BeforeAppend()
	defer l.group.node.AfterAppend()
	l.awaitSync() // so that only one append is ever in doubt
	if !l.mayReturnEarly(entries) {
		return l.Log.StoreLogs(entries)
	}
	// A follower may be sent the entries as soon as the log has them.
	l.BeginLogs(entries, func(synced <-chan struct{}) {
		l.early.Store(&earlyAppend{first: keyspace.Index(entries[0].Index), synced: synced})
	})
	if last := entries[len(entries)-1]; l.group.futures.Load() > 1 {
		l.followers.sendAhead(keyspace.Term(last.Term), keyspace.Index(last.Index))
	}
	return nil
}

// mayReturnEarly reports whether the entries cannot commit without a follower. A change of
// members could make that untrue, for them and for all before them.
func (l *logStore) mayReturnEarly(entries []*raft.Log) bool {
	group := l.group.raft() // nil while raft is being started
	if group == nil || group.State() != raft.Leader || slices.ContainsFunc(entries, func(e *raft.Log) bool { return e.Type != raft.LogCommand }) {
		return false
	}
	voters := 0
	for _, server := range group.GetConfiguration().Configuration().Servers {
		if server.Suffrage == raft.Voter {
			voters++
		}
	}
	return voters > 1
}

// awaitSync waits until the whole log is durable.
func (l *logStore) awaitSync() {
	if early := l.early.Load(); early != nil {
		<-early.synced
	}
}

// awaitDurable waits until the log is durable up to an index. It reports false if the replica
// stopped first.
func (l *logStore) awaitDurable(index keyspace.Index) bool {
	early := l.early.Load()
	if early == nil || index < early.first {
		return true
	}
	select {
	case <-early.synced:
		return true
	case <-l.group.ctx.Done():
		return false
	}
}

// dropIfSuperseded empties a log that does not continue from the state, as happens after a snapshot. A
// log that has the snapshot's last entry is kept, because the leader may be counting on the entries
// that follow it.
func (l *logStore) dropIfSuperseded(state State) {
	first, _ := l.FirstIndex()
	var entry raft.Log
	follows := first == 0 || keyspace.Index(first) == state.Applied+1
	if !follows && (l.GetLog(uint64(state.Applied), &entry) != nil || keyspace.Term(entry.Term) != state.AppliedTerm) {
		_ = l.DeleteRange(first, 0) // to the end; it fails only by way of Fatal
	}
}
