package traffic

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// A pool replaces a key with a new one after this many calls or unknown outcomes. That keeps the
// search for a linearization quick, and the bounds on a counter tight.
const (
	callsPerKey    = 120
	unknownsPerKey = 2
	inFlightPerKey = 4
	// Calls come in bursts on one key, or a paced load would seldom overlap.
	burst = 3
	// volleyCalls is enough for a Go client to combine some of its increments.
	volleyCalls = 8
)

// pool is a workload on a few keys at a time, each with a short history.
type pool struct {
	*Traffic
	name  history.Workload
	every time.Duration
	// tenants are those that its keys are in.
	tenants []string
	// choose returns the next call, given the last version seen of its key.
	choose func(version history.Version) history.Request

	mu   sync.Mutex
	live []*pooledKey
	used []history.Request // a read of every key so far
}

// pooledKey is guarded by pool.mu.
type pooledKey struct {
	tenant, key               string
	calls, unknowns, inFlight int
	version                   history.Version
}

func (p *pool) run(ctx context.Context) {
	p.pace(ctx, p.every, 128, func(start func(func())) {
		slot := p.random.IntN(len(p.live))
		for range burst {
			start(func() { p.call(ctx, slot) })
		}
	})
}

func (p *pool) call(ctx context.Context, slot int) {
	p.stagger()
	key, request := p.begin(slot)
	if key == nil {
		return
	}
	var reply history.Reply
	switch {
	case p.name == history.Counter && request.Kind == history.Increment && p.chance(0.3):
		reply = p.volley(ctx, request)
	case request.IsWrite():
		reply = p.write(ctx, request)
	default:
		reply = p.do(ctx, p.anySender(), request)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	key.inFlight--
	if reply.Outcome == history.Done {
		key.version = max(key.version, reply.Version)
	} else if reply.Outcome == history.Unknown && request.IsWrite() {
		key.unknowns++
	}
}

// volley makes several increments at once through one Go client, which combines them. It returns one
// of the replies, and one with an unknown outcome if there is any.
func (p *pool) volley(ctx context.Context, increment history.Request) history.Reply {
	via, replies := pick(p.random, p.clients), make([]history.Reply, volleyCalls)
	var calls sync.WaitGroup
	for i := range replies {
		own := increment
		own.Delta = p.anyDelta()
		calls.Go(func() { replies[i] = p.do(ctx, via, own) })
	}
	calls.Wait()
	return replies[max(0, slices.IndexFunc(replies, func(r history.Reply) bool { return r.Outcome == history.Unknown }))]
}

// begin returns nil if the slot's key has enough calls in flight.
func (p *pool) begin(slot int) (*pooledKey, history.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := p.live[slot]
	if key == nil || key.calls >= callsPerKey || key.unknowns >= unknownsPerKey {
		key = &pooledKey{tenant: pick(p.random, p.tenants), key: p.newKey(string(p.name))}
		p.live[slot] = key
		p.used = append(p.used, history.Request{Workload: p.name, Kind: history.Get, Tenant: key.tenant, Key: key.key})
	}
	if key.inFlight >= inFlightPerKey {
		return nil, history.Request{}
	}
	key.calls++
	key.inFlight++
	request := p.choose(key.version)
	request.Workload, request.Tenant, request.Key = p.name, key.tenant, key.key
	return key, request
}

func (p *pool) lastReadings() []history.Request { return p.used }

// longTTL is a ttl that does not run out during any run.
const longTTL = 30 * 24 * time.Hour

// newNumber returns numbers so far apart that they stay distinct when they are incremented.
func (t *Traffic) newNumber() int64 { return int64(t.serial.Add(1)) * 1000 }

// anyRegisterCall returns a call without its key, given the last version seen of that.
func (t *Traffic) anyRegisterCall(version history.Version) history.Request {
	number := t.newNumber()
	digits := strconv.FormatInt(number, 10)
	value := pick(t.random, []string{digits, digits, digits, "text-" + digits})
	ttl := pick(t.random, []time.Duration{0, 0, longTTL})
	get := history.Request{Kind: history.Get}
	return pick(t.random, []history.Request{
		get, get, get, get, get,
		{Kind: history.Put, Value: value, TTL: ttl},
		t.anyTimedPut(value),
		{Kind: history.Put, Value: value, IfVersion: &version, KeepTTL: t.setsExpiry && t.chance(0.5)},
		{Kind: history.Put, Value: value, IfVersion: new(history.Version)},
		{Kind: history.Delete, IfVersion: pick(t.random, []*history.Version{nil, &version})},
		{Kind: history.Expire, TTL: ttl},
		{Kind: history.Increment, Delta: 1},
		{Kind: history.Increment, Delta: 2, Max: pick(t.random, []*int64{new(int64(3)), &number})},
	})
}

// anyTimedPut returns a put that keeps its key's expiry or names the moment of it, if the cluster takes those.
func (t *Traffic) anyTimedPut(value string) history.Request {
	put := history.Request{Kind: history.Put, Value: value}
	switch {
	case !t.setsExpiry:
	case t.chance(0.5):
		put.KeepTTL = true
	default:
		put.ExpireTime = time.Now().Add(longTTL).UTC()
	}
	return put
}

func newRegisters(t *Traffic) *pool {
	return &pool{Traffic: t, name: history.Register, tenants: tenants, every: 60 * time.Millisecond, choose: t.anyRegisterCall, live: make([]*pooledKey, 8)}
}

func newCounters(t *Traffic) *pool {
	choose := func(history.Version) history.Request {
		add := history.Request{Kind: history.Add, Delta: t.anyDelta()}
		get := history.Request{Kind: history.Get}
		return pick(t.random, []history.Request{get, get, add, add, {Kind: history.Increment, Delta: add.Delta}})
	}
	return &pool{Traffic: t, name: history.Counter, tenants: tenants, every: 200 * time.Millisecond, choose: choose, live: make([]*pooledKey, 2)}
}
