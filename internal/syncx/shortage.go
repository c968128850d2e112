package syncx

import "sync/atomic"

// Shortage says whether a node is short of CPU. One goroutine sets it, and any may read it. The zero
// value and nil both mean that there is CPU to spare.
type Shortage struct{ short atomic.Bool }

// Set records the latest measurement.
func (s *Shortage) Set(short bool) {
	if s != nil {
		s.short.Store(short)
	}
}

// Short reports whether the node was short of CPU when it was last measured.
func (s *Shortage) Short() bool { return s != nil && s.short.Load() }
