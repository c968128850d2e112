package partition

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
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
	results := make(chan *pb.Result, 1)
	r.reader.queue.submit(request{op: catchUpOnly, at: keyspace.Position{Address: state.Range.Start}, done: func(result *pb.Result) { results <- result }})
	select {
	case result := <-results:
		return result.Code == pb.Code_CODE_OK || result.Code == pb.Code_CODE_BUCKETED
	case <-ctx.Done():
		return false
	}
}
