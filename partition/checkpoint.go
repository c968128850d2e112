package partition

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/checkpoint"
)

// OpenCheckpoint begins this node's part in a backup. The session lasts until the context ends.
func (h *Host) OpenCheckpoint(ctx context.Context) (*checkpoint.Session, error) {
	return h.checkpoints.Open(ctx)
}

func (g *registry) leadersForBackup(within keyspace.Range) (leaders []checkpoint.Replica) {
	for _, r := range g.overlapping(keyspace.Descriptor{Range: within}) {
		if r.Leading() && r.id != keyspace.SystemPartition {
			leaders = append(leaders, checkpoint.Replica{
				State: r.state.Load, Altered: r.altered.Load, Turn: r.writer.proposer.turn, ApplyAllCommitted: r.reader.applyAllCommitted,
			})
		}
	}
	return leaders
}
