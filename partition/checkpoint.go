package partition

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition/internal/checkpoint"
	"github.com/heatsink-kv/heatsink/partition/internal/fsm"
)

// OpenCheckpoint begins this node's part in a backup. The session lasts until the context ends.
func (h *Host) OpenCheckpoint(ctx context.Context) (*checkpoint.Session, error) {
	return h.checkpoints.Open(ctx)
}

func (g *registry) leadersForBackup(within keyspace.Range) (leaders []checkpoint.Replica) {
	for _, r := range g.overlapping(keyspace.Descriptor{Range: within}) {
		if r.Leading() && r.id != keyspace.SystemPartition {
			leaders = append(leaders, backupSource{r.core, r.writer.proposer, r.reader})
		}
	}
	return leaders
}

// backupSource is a replica as a checkpoint sees it.
type backupSource struct {
	*core
	proposer *proposer
	reader   *reader
}

func (b backupSource) State() *fsm.State       { return b.state.Load() }
func (b backupSource) Altered() keyspace.Index { return keyspace.Index(b.altered.Load()) }

func (b backupSource) ApplyAllCommitted(ctx context.Context) error {
	return b.reader.applyAllCommitted(ctx)
}

func (b backupSource) PauseWrites(ctx context.Context) bool {
	if !b.proposer.turn.Acquire(ctx) {
		return false
	}
	context.AfterFunc(ctx, b.proposer.turn.Release)
	return true
}
