package admission

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// The sampler aims at usualSamples in each tick, and keeps at most mostSamples.
const usualSamples, mostSamples = 128, 512

// sampler samples operations, at a fixed cost whatever the load.
type sampler struct {
	// One operation in mask + 1 is sampled.
	mask atomic.Uint32

	mu      sync.Mutex
	samples []sample // whose rate is just their own work, until they are taken
	offered int
	took    []time.Duration
}

func (c *sampler) add(r Request, w work) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.offered++; len(c.samples) < mostSamples {
		c.samples = append(c.samples, sample{keyspace.Tenant(r.Op.Tenant), r.Caller, r.Op.Key, float64(w)})
	}
}

func (c *sampler) timed(took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.took) < mostSamples {
		c.took = append(c.took, took)
	}
}

func (c *sampler) take(elapsed time.Duration) ([]sample, []time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	samples, took, operations := c.samples, c.took, c.offered*int(c.mask.Load()+1)
	c.samples, c.took, c.offered = make([]sample, 0, len(samples)), make([]time.Duration, 0, len(took)), 0
	c.mask.Store(1<<max(0, bits.Len(uint(operations/usualSamples))-1) - 1)
	for i := range samples {
		samples[i].rate *= float64(operations) / float64(len(samples)) / elapsed.Seconds()
	}
	return samples, took
}
