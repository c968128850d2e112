package partition

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func (c *changer) proposeBucket(ctx context.Context, bucket *peerpb.Bucket) (keyspace.Index, error) {
	start := keyspace.Address(bucket.Start)
	lane := keyspace.KeyRange(start.Tenant(), 0, nil, nil)
	if c.id == keyspace.SystemPartition || !lane.Contains(start) || keyspace.Address(bucket.End) > lane.End {
		return 0, refuse("a span lies within lane 0 of one tenant")
	}
	return c.proposer.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Bucket{Bucket: bucket}})
}

// bucket needs all earlier entries to have been committed.
func (a *applier) bucket(bucket *peerpb.Bucket) error {
	view := a.config.Store.View()
	defer view.Close()
	if err := a.machine.Bucket(bucket, view); err != nil {
		return refusedError(err.Error())
	}
	a.config.reached(beforeBucket)
	a.commit(false)
	a.config.reached(afterBucket)
	return nil
}
