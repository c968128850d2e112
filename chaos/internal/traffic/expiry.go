package traffic

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

// expiry writes keys with a ttl, and reads each well before and well after its end. Half of the keys are
// written again on the way, by a put that must not move that end.
type expiry struct{ *Traffic }

func (e *expiry) run(ctx context.Context) {
	const ttl = 3 * time.Second
	e.pace(ctx, 200*time.Millisecond, 64, func(start func(func())) {
		start(func() {
			get := history.Request{Workload: history.Expiry, Kind: history.Get, Tenant: pick(e.random, tenants), Key: e.newKey("expiry")}
			put := get
			put.Kind, put.Value, put.TTL = history.Put, "brief", ttl
			written := e.write(ctx, put)
			if written.Outcome != history.Done {
				return
			}
			e.do(ctx, e.anySender(), get)
			if e.setsExpiry && e.chance(0.5) {
				e.write(ctx, edit(get, written.Version))
			}
			for _, wait := range []time.Duration{ttl / 2, ttl} {
				if syncx.Sleep(ctx, wait) {
					e.do(ctx, e.anySender(), get)
				}
			}
		})
	})
}

// edit returns a put that keeps the expiry of a key. It has a condition, or it could arrive late and create the key again.
func edit(key history.Request, version history.Version) history.Request {
	key.Kind, key.Value, key.KeepTTL, key.IfVersion = history.Put, "edited", true, &version
	return key
}

func (e *expiry) lastReadings() []history.Request { return nil }
