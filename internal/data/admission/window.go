package admission

import (
	"slices"
	"time"
)

// The window is how much work a node has under way before more has to wait its turn. It is
// as wide as it can be while that work is still done promptly, since batches grow with it.
const (
	narrowestWindow work = 768
	widestWindow    work = 1 << 17
	promptTime           = 150 * time.Millisecond
)

// sizer decides the window's size. The zero value is ready.
type sizer struct {
	// median is how long operations took when any last ended, which was silence ago.
	median, silence time.Duration
}

// resize returns the next window, given how long some operations took that ended during a
// tick, and whether any had to wait. Those that are stuck on one partition do not end, so the
// window grows past them. A slow node's end in lumps, and a tick between two says nothing.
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
