package traffic

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/operation"
)

// ballastTenant has no traffic, so no workload's scan meets its key.
const ballastTenant = "chaos-c"

// PutBallast writes one value of the largest size. No split can divide it, so one partition stays above
// 1 MiB. Followers send the snapshots of such a partition, and Pebble ingests them as files.
func (t *Traffic) PutBallast(ctx context.Context) error {
	_, err := t.clients[0].client.Tenant(ballastTenant).Put(ctx, "ballast", make([]byte, operation.MaxValueBytes))
	return err
}
