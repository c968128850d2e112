package controller

import (
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/placement"
)

// stallTimeout is how long a drain or an isolation may stand still before its command
// stops waiting for it.
const stallTimeout = 30 * time.Second

// stallWatch tells when work that the planner does for an operator has stopped making
// progress. The zero value is ready.
type stallWatch struct {
	left     int
	lastLook time.Time
	// idle is the time since left last changed, not counting the time in which a replica was being copied.
	// A copy pauses this count and does not reset it, or a copy that keeps failing would pass for
	// progress.
	idle time.Duration
}

// stalled reports whether the work has stood still for too long, given the number of partitions that
// are left and the steps in flight.
func (w *stallWatch) stalled(now time.Time, left int, running []placement.Step) bool {
	copying := slices.ContainsFunc(running, placement.Step.Copies)
	if left != w.left || w.lastLook.IsZero() {
		w.idle = 0
	} else if !copying {
		w.idle += now.Sub(w.lastLook)
	}
	w.left, w.lastLook = left, now
	return w.idle > stallTimeout
}
