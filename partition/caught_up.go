package partition

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// CaughtUp reports whether this node has a voting replica of a partition, which has applied all that was
// acknowledged before the call. It costs one ReadIndex round.
func (h *Host) CaughtUp(ctx context.Context, id keyspace.PartitionID) bool {
	r := h.registry.all()[id]
	if r == nil || r.empty() || r.quarantined.Load() {
		return false
	}
	state := r.state.Load()
	if self, member := state.On(h.config.Node); !member || self.Learner {
		return false
	}
	return r.reader.catchUp(ctx, state.Range.Start)
}
