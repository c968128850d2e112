package workload

import "sync/atomic"

// history is what a run knows of its own writes to one key: enough to catch a
// stale read in two words, without a lock.
//
// Writes that overlap may land in any order. But one that began while no other
// was open lands after all that were numbered before it, so once it is
// acknowledged, no read may return any of those.
type history struct {
	// The upper half of writes counts the writes begun, and the lower half those still open. A write
	// that failed, unless it was refused, stays open for good, since it may yet apply.
	writes atomic.Uint64
	// The lowest sequence that a read beginning now may return.
	floor atomic.Uint32
}

func (h *history) begin() (sequence uint32, alone bool) {
	writes := h.writes.Add(1<<32 + 1)
	return uint32(writes >> 32), uint32(writes) == 1
}

func (h *history) acknowledge(sequence uint32, alone bool) {
	// The floor is stored before the write is closed. Otherwise a later write could store a higher
	// floor first, and this one would lower it.
	if alone {
		h.floor.Store(sequence)
	}
	h.end()
}

// end closes a write that can no longer apply.
func (h *history) end() { h.writes.Add(^uint64(0)) }
