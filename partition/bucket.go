package partition

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func (r *Replica) proposeBucket(ctx context.Context, bucket *peerpb.Bucket) (keyspace.Index, error) {
	start := keyspace.Address(bucket.Start)
	lane := keyspace.KeyRange(start.Tenant(), 0, nil, nil)
	if r.id == keyspace.SystemPartition || !lane.Contains(start) || keyspace.Address(bucket.End) > lane.End {
		return 0, refuse("a span lies within lane 0 of one tenant")
	}
	return r.proposeChange(ctx, &peerpb.Command{Change: &peerpb.Command_Bucket{Bucket: bucket}})
}

// bucket needs all earlier entries to have been committed.
func (a *applier) bucket(bucket *peerpb.Bucket) error {
	view := a.host.config.Store.View()
	defer view.Close()
	if err := a.machine.Bucket(bucket, view); err != nil {
		return refusedError(err.Error())
	}
	a.host.reached(beforeBucket)
	a.commit(false)
	a.host.reached(afterBucket)
	return nil
}
