package admission

import (
	"slices"
	"time"
)

// The window is the amount of work that a node has under way before further work must queue. A wider
// window makes larger batches, so the node keeps it as wide as it can while that work still finishes
// within promptTime.
const (
	narrowestWindow work = 768
	widestWindow    work = 1 << 17
	promptTime           = 150 * time.Millisecond
)

// sizer decides the window's size. The zero value is ready.
type sizer struct {
	// median is the latency of the operations in the last tick in which any ended. silence is the time
	// since that tick.
	median, silence time.Duration
}

// resize returns the next window. took has the latencies of some operations that ended during the
// tick, and anyWaited says whether any had to queue. Operations that are stuck on one partition never
// end, so the window grows to let others past them. On a slow node, operations end in bursts, so a
// short silence changes nothing.
func (s *sizer) resize(window work, elapsed time.Duration, took []time.Duration, anyWaited bool) work {
	var median time.Duration
	if slices.Sort(took); len(took) > 0 {
		median = took[len(took)/2]
		s.median, s.silence = median, 0
	} else if s.silence += elapsed; s.silence < 2*s.median {
		return window
	}
	factor := 0.95
	if median > promptTime || anyWaited {
		factor = min(max(promptTime.Seconds()/max(median, 1).Seconds(), 0.7), 2)
	}
	return min(max(work(float64(window)*factor), narrowestWindow), widestWindow)
}
