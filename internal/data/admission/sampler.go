package admission

import (
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// The sampler aims at usualSamples in each tick, and keeps at most mostSamples.
const usualSamples, mostSamples = 128, 512

// sampler times some of the operations, at a fixed cost whatever the load.
type sampler struct {
	// One operation in mask + 1 is picked, and picked counts those since the last tick.
	mask, picked atomic.Uint32

	mu   sync.Mutex
	took []time.Duration
}

// pick reports whether an operation is to be timed.
func (s *sampler) pick() bool {
	if rand.Uint32()&s.mask.Load() != 0 {
		return false
	}
	s.picked.Add(1)
	return true
}

func (s *sampler) add(took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.took) < mostSamples {
		s.took = append(s.took, took)
	}
}

// take returns the latencies since the last tick, and fits the sampling to the load.
func (s *sampler) take() []time.Duration {
	operations := s.picked.Swap(0) * (s.mask.Load() + 1)
	s.mask.Store(1<<max(0, bits.Len32(operations/usualSamples)-1) - 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	took := s.took
	s.took = make([]time.Duration, 0, len(took))
	return took
}
