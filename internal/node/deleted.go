package node

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/slow"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	deletionInterval = 2 * time.Second
	deletionTimeout  = 10 * time.Second
)

// forgetDeletedTenants takes the keys of deleted tenants out of a node's slow calls, until ctx ends. It follows the
// events, so it also works on a node that holds none of the tenant's partitions, or that was cut off at the time.
func forgetDeletedTenants(ctx context.Context, records metastore.Records, calls *slow.Log) {
	for seen := uint64(0); syncx.Sleep(ctx, deletionInterval); {
		oldest, found := calls.OldestKey()
		if !found {
			continue
		}
		reading, cancel := context.WithTimeout(ctx, deletionTimeout)
		events, newest, err := records.FindEvents(reading, metastore.EventQuery{After: seen, Since: oldest})
		cancel()
		if err != nil {
			continue // the next round reads the same events
		}
		for _, event := range events {
			if event.GetAction() == "delete" {
				calls.Forget(keyspace.Tenant(event.GetTenant()))
			}
		}
		seen = newest
	}
}
