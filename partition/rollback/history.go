// Package rollback detects that a node has come back on an old copy of its data directory, as it does
// when a virtual machine or a volume is restored from a snapshot. Such a node has forgotten votes that
// it gave and entries that it acknowledged, and raft cannot cope with that.
//
// Every message that a node sends says how far its disk has synced, and its peers remember that
// position. Whenever they meet the node again they tell it what they remember, and the node checks
// that its own history holds that position. The package only detects a rollback. What follows is up to
// the node.
package rollback

import (
	"slices"

	"github.com/heatsink-kv/heatsink/storage"
	"github.com/heatsink-kv/heatsink/storage/raftlog"
)

// maxRuns bounds a history. A peer that has been away for more restarts than this proves nothing.
const maxRuns = 256

// Run names one run of a node, from a start to a stop. Its high half counts the starts. Its low
// half is random, which tells apart the runs that two copies of one directory have had.
type Run uint64

func (r Run) number() uint64 { return uint64(r >> 32) }

// Position is a point in the history of a node's disk.
type Position struct {
	Run    Run              `json:"run"`
	Synced raftlog.Sequence `json:"synced"`
}

// run is a Run as the node itself remembers it.
type run struct {
	ID Run `json:"id"`
	// Applied is the latest time that any replica had applied when the run began.
	Applied storage.Timestamp `json:"applied"`
	// End is the first number that the run did not sync. It is 0 for the present run.
	End raftlog.Sequence `json:"end"`
}

// history is the runs that a disk has been through, oldest first.
type history []run

func (h history) current() run { return h[len(h)-1] }

// next returns the history with one more run, which begins with the disk synced so far.
func (h history) next(random uint32, applied storage.Timestamp, synced raftlog.Sequence) history {
	h, number := slices.Clone(h[max(0, len(h)-maxRuns+1):]), uint64(1)
	if len(h) > 0 {
		h[len(h)-1].End, number = synced, h.current().ID.number()+1
	}
	return append(h, run{ID: Run(number<<32 | uint64(random)), Applied: applied})
}

// holds reports whether the disk, which is now synced so far, may have been at a position.
func (h history) holds(p Position, synced raftlog.Sequence) bool {
	if p.Run == h.current().ID {
		return p.Synced <= synced
	}
	if i := slices.IndexFunc(h, func(r run) bool { return r.ID == p.Run }); i >= 0 {
		return p.Synced < h[i].End
	}
	return p.Run.number() < h[0].ID.number()
}

// forkedAt takes a position that the history does not hold. It returns a time that a replica has
// reached only if it has applied an entry since the node first ran on the old copy.
func (h history) forkedAt(lost Position) storage.Timestamp {
	if lost.Run == h.current().ID { // the machine's memory went back too
		return storage.EndOfTime
	}
	for _, r := range h {
		if r.ID != lost.Run && r.ID.number() >= lost.Run.number() {
			return r.Applied + 1
		}
	}
	return h.current().Applied + 1
}
