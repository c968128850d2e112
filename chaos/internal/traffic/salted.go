package traffic

import (
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// newSaltable returns the counters that the operator salts. They seldom take an
// Increment, since that ends the salting.
func newSaltable(t *Traffic) *pool {
	choose := func(history.Version) history.Request {
		switch draw := t.random.IntN(40); {
		case draw == 0:
			return history.Request{Kind: history.Increment, Delta: t.anyDelta()}
		case draw < 15:
			return t.maybeByScan(history.Request{Kind: history.Get})
		}
		return history.Request{Kind: history.Add, Delta: t.anyDelta()}
	}
	return &pool{Traffic: t, name: history.Counter, tenants: []string{laneTenant}, every: 120 * time.Millisecond, choose: choose, live: make([]*pooledKey, 2)}
}

func (t *Traffic) anyDelta() int64 { return 1 + t.random.Int64N(1000) }

// maybeByScan turns some reads of a counter into scans, which must sum its stripes too.
func (t *Traffic) maybeByScan(get history.Request) history.Request {
	get.ByScan = t.chance(0.3)
	get.Reverse = get.ByScan && t.chance(0.5)
	return get
}

// addTo adds to a counter. Most of its Adds have no request_id, because an Add with one never goes
// to a stripe.
func (t *Traffic) addTo(ctx context.Context, counter history.Request) {
	counter.Kind, counter.Delta = history.Add, t.anyDelta()
	if t.chance(0.8) {
		t.do(ctx, t.anySender(), counter)
	} else {
		t.write(ctx, counter)
	}
}

// CounterToSalt returns a counter that is taking Adds, or an empty key if there is none yet.
func (t *Traffic) CounterToSalt() (tenant, key string) { return t.saltable.anyLive() }

// RegisterToSalt returns a key that takes transactions, or every call but Add, or now and then an
// empty one. Salted or not, it must stay linearizable.
func (t *Traffic) RegisterToSalt() (tenant, key string) {
	if len(t.transacted) > 0 && t.chance(0.4) {
		readings := slicex.Filter(pick(t.random, t.transacted).newest(), func(r history.Request) bool { return r.Tenant == laneTenant })
		if len(readings) > 0 {
			return laneTenant, readings[len(readings)-1].Calls[0].Key
		}
	}
	return t.registers.anyLive()
}

func (p *pool) anyLive() (tenant, key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if live := pick(p.random, p.live); live != nil && live.tenant == laneTenant {
		return live.tenant, live.key
	}
	return "", ""
}
