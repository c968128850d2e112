package main

import (
	"context"

	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

// limiterScript counts the requests of a fixed window. That is a day, so that no count expires before the audit.
const limiterScript = `
local count = redis.call('INCR', KEYS[1])
if count == 1 then redis.call('EXPIRE', KEYS[1], 86400) end
return count`

var (
	// There is a client for each node.
	respPlain      = side{name: "RESP", clients: peerNodes, callers: peerCallers, resp: true, depth: 1}
	respDeep       = side{name: "RESP, 16 deep", clients: peerNodes, callers: peerCallers, resp: true, depth: 16}
	besideRESP     = side{name: "Go client", clients: 1, callers: peerCallers, resp: true}
	limiterOneKey  = side{name: "one key", clients: peerNodes, callers: peerCallers, resp: true, depth: 1, limiter: true}
	limiterAllKeys = side{name: "all keys", clients: peerNodes, callers: peerCallers, resp: true, depth: 1, limiter: true, even: true}
	respCapped     = side{name: "RESP", nodes: cappedNodes, adaptive: true, resp: true, depth: 1}
)

var respIncidents = []incident{
	{name: "resp-get", workload: "get", checks: []check{
		overValkey(respPlain, valkeyPlain),
		uncapped("deep", "throughput 16 deep ÷ the Go client", respDeep, besideRESP, 0.7),
	}},
	{name: "resp-set", workload: "put", checks: []check{overValkey(respPlain, valkeyPlain)}},
	{name: "resp-incr", workload: "hot-increment", checks: []check{overValkey(onAllKeys(respPlain), onAllKeys(valkeyPlain))}},
	{name: "rate-limiter", workload: "hot-increment", checks: []check{uncapped("script", "throughput on one key ÷ on all keys", limiterOneKey, limiterAllKeys, 1)}},
}

func overValkey(ours, theirs side) check {
	return uncapped("valkey", "throughput ÷ Valkey, both unpipelined", ours, theirs, 0.7)
}

func onAllKeys(s side) side {
	s.even = true
	return s
}

// respDialer opens clients that speak the Redis protocol, each to one node, and to all nodes in turn. Each
// has as many connections as its callers can keep at the side's depth.
func (c *cluster) respDialer(w *workload.Workload, s side, callersEach int) workload.Dialer {
	options := valkeyOptions{connections: max(1, callersEach/s.depth), depth: s.depth, tenant: w.Tenant(), limiter: s.limiter}
	return func(ctx context.Context, number int) (workload.Store, error) {
		return valkeyDialer([]string{c.resp[number%len(c.resp)]}, w.Keys(), options)(ctx, number)
	}
}
