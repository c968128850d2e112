package traffic

import (
	"context"
	"sync"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// A group is replaced after this many calls or unknown outcomes, which keeps the search quick.
const (
	keysPerGroup     = 3
	callsPerGroup    = 60
	unknownsPerGroup = 2
	inFlightPerGroup = 5
)

// groups sends small transactions and single calls, which overlap on a few keys.
type groups struct {
	*Traffic
	name history.Workload

	mu  sync.Mutex
	all []*group
}

// group is guarded by groups.mu, apart from its keySet.
type group struct {
	keySet
	calls, unknowns, inFlight int
	// versions has the highest that was seen of each key.
	versions map[string]history.Version
}

func (g *groups) run(ctx context.Context) {
	g.pace(ctx, txnEvery, 32, func(start func(func())) {
		for range burst {
			start(func() { g.call(ctx) })
		}
	})
}

func (g *groups) call(ctx context.Context) {
	g.stagger()
	of := g.begin()
	request := g.choose(of)
	call := history.Call{Request: request}
	if request.IsWrite() {
		call.Reply = g.write(ctx, request)
	} else {
		call.Reply = g.do(ctx, g.anySender(), request)
	}
	g.end(of, call)
}

// end follows each begin, with the call that was made.
func (g *groups) end(of *group, call history.Call) {
	g.mu.Lock()
	defer g.mu.Unlock()
	of.inFlight--
	if call.Reply.Outcome == history.Unknown && call.Request.IsWrite() {
		of.unknowns++
	}
	for _, part := range call.Parts() {
		of.versions[part.Request.Key] = max(of.versions[part.Request.Key], part.Reply.Version)
	}
}

func (g *groups) begin() *group {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.all) == 0 || g.all[len(g.all)-1].spent() {
		keys := g.newKeySet(g.name, g.AnyTenant())
		keys.keys = keys.keys[:keysPerGroup]
		g.all = append(g.all, &group{keySet: keys, versions: map[string]history.Version{}})
	}
	of := g.all[len(g.all)-1]
	of.calls++
	of.inFlight++
	return of
}

func (g *group) spent() bool {
	return g.calls >= callsPerGroup || g.unknowns >= unknownsPerGroup || g.inFlight >= inFlightPerGroup
}

func (g *groups) choose(of *group) history.Request {
	g.mu.Lock()
	defer g.mu.Unlock()
	anyCall := func(key string) history.Request {
		call := g.anyRegisterCall(of.versions[key])
		call.Key = key
		return call
	}
	check := func(key string) history.Request {
		return history.Request{Kind: history.Check, Key: key, IfVersion: new(of.versions[key])}
	}
	switch g.random.IntN(10) {
	case 0, 1, 2:
		single := anyCall(pick(g.random, of.keys))
		single.Workload, single.Tenant, single.Group = g.name, of.tenant, of.name
		return single
	case 3, 4:
		return of.reading()
	case 5, 6: // two of these at once would show write skew
		keys := g.random.Perm(keysPerGroup)
		return of.txn(check(of.keys[keys[0]]), history.Request{Kind: history.Put, Key: of.keys[keys[1]], Value: g.unique("text")})
	}
	txn := of.txn()
	for range 2 + g.random.IntN(3) {
		if key := pick(g.random, of.keys); g.chance(0.1) {
			txn.Calls = append(txn.Calls, check(key))
		} else {
			txn.Calls = append(txn.Calls, anyCall(key))
		}
	}
	return txn
}

func (g *groups) newest() []history.Request {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slicex.Map(lastOf(g.all, newestKept), (*group).reading)
}

func (g *groups) lastReadings() []history.Request { return slicex.Map(g.all, (*group).reading) }
