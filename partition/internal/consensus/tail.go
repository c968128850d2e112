package consensus

import (
	"iter"

	"github.com/hashicorp/raft"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// Tail returns all entries that follow an applied one in a log, whether or not they are committed.
// Raft's own entries come as empty proposals. A log that is left from before a snapshot has no tail.
func Tail(log *raftlog.Log, applied keyspace.Index, appliedTerm keyspace.Term) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		var entry raft.Log
		if log.GetLog(uint64(applied), &entry) == nil && keyspace.Term(entry.Term) != appliedTerm {
			return
		}
		for index, term := applied+1, appliedTerm; log.GetLog(uint64(index), &entry) == nil && keyspace.Term(entry.Term) >= term; index++ {
			if term = keyspace.Term(entry.Term); !yield(entryOf(&entry)) {
				return
			}
		}
	}
}
