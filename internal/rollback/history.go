// Package rollback finds out a node that has come back on an old copy of its data directory, as
// it does when a virtual machine or a volume is restored from a snapshot. Such a node has forgotten
// votes that it gave and entries that it acknowledged, and raft cannot cope with that.
//
// Every message that a node sends says how far its disk has got, and its peers remember that.
// Whenever they meet it again they tell it what they remember, and the node checks that its own
// history holds that position. The package only detects. What follows is up to the node.
package rollback

import (
	"slices"

	"github.com/heatsink-kv/heatsink/storage"
)

// maxRuns bounds a history. A peer that has been away for more restarts than this proves nothing.
const maxRuns = 256

// Position is a point in the history of a node's disk.
type Position struct {
	// Run names one run of the node, from a start to a stop, by when it began.
	Run    storage.Timestamp `json:"run"`
	Synced storage.Sequence  `json:"synced"`
}

// history is the runs that a disk has been through.
type history struct {
	// Ends has a position for each earlier run, oldest first: the first that it did not reach.
	Ends    []Position        `json:"ends"`
	Current storage.Timestamp `json:"current"`
	// Trimmed is set once the oldest runs have been dropped.
	Trimmed bool `json:"trimmed"`
}

// next returns the history with one more run, which begins now with the disk synced so far.
func (h history) next(now storage.Timestamp, synced storage.Sequence) history {
	if h.Current != 0 {
		h.Ends = append(slices.Clip(h.Ends), Position{h.Current, synced})
	}
	if len(h.Ends) > maxRuns {
		h.Ends, h.Trimmed = h.Ends[1:], true
	}
	h.Current = max(now, h.Current+1)
	return h
}

// holds reports whether the disk, which is now synced so far, may have been at a position.
func (h history) holds(p Position, synced storage.Sequence) bool {
	if p.Run == h.Current {
		return p.Synced <= synced
	}
	if i := slices.IndexFunc(h.Ends, func(end Position) bool { return end.Run == p.Run }); i >= 0 {
		return p.Synced < h.Ends[i].Synced
	}
	return h.Trimmed && p.Run < h.Ends[0].Run
}

// forkedAt takes a position that the history does not hold, and returns when the node first ran on
// the old copy. If the runs' times do not tell, it returns the last possible moment.
func (h history) forkedAt(lost Position) storage.Timestamp {
	for _, end := range h.Ends {
		if end.Run > lost.Run {
			return end.Run
		}
	}
	if h.Current > lost.Run {
		return h.Current
	}
	return storage.EndOfTime
}
