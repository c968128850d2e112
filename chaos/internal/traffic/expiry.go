package traffic

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// expiry writes keys with a ttl, and reads each well before and well after its end.
type expiry struct{ *Traffic }

func (e *expiry) run(ctx context.Context) {
	const ttl = 3 * time.Second
	e.pace(ctx, 200*time.Millisecond, 64, func(start func(func())) {
		start(func() {
			get := history.Request{Workload: history.Expiry, Kind: history.Get, Tenant: pick(e.random, tenants), Key: e.newKey("expiry")}
			put := get
			put.Kind, put.Value, put.TTL = history.Put, "brief", ttl
			if e.write(ctx, put).Outcome != history.Done {
				return
			}
			for _, wait := range []time.Duration{0, ttl / 2, ttl} {
				if syncx.Sleep(ctx, wait) {
					e.do(ctx, e.anySender(), get)
				}
			}
		})
	})
}

func (e *expiry) lastReadings() []history.Request { return nil }
