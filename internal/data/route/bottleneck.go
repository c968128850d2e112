package route

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// waited is how long a client's callers have lately waited for one node, summed over their calls.
type waited struct {
	// fetches counts the reads of hot keys, which any node could have answered, and others all the rest.
	fetches, others time.Duration
}

// add counts a call that has been answered. It may stand for the calls of several callers.
func (w *waited) add(c *call, now time.Duration) {
	took := (now - c.sentAt) * time.Duration(1+c.op.GetAbsorbed())
	if c.isFetch {
		w.fetches += took
	} else {
		w.others += took
	}
}

// fade makes the time so far count for less than that which follows.
func (w *waited) fade() { w.fetches, w.others = w.fetches*2/3, w.others*2/3 }

// bottleneck returns the node that takes over half of all waiting with calls that only it can answer, or 0.
func bottleneck(waits map[keyspace.NodeID]waited) keyspace.NodeID {
	var total time.Duration
	for _, w := range waits {
		total += w.fetches + w.others
	}
	for node, w := range waits {
		if w.others > total/2 {
			return node
		}
	}
	return 0
}
