package traffic

import (
	"context"
	"net"
	"strconv"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// redis has groups of its own, on which Redis commands meet the transactions and single calls of gRPC.
type redis struct {
	*groups
	addresses func() []string
	dial      func(context.Context, string) (net.Conn, error)
}

func (r *redis) run(ctx context.Context) {
	r.pace(ctx, txnEvery, 32, func(start func(func())) {
		start(func() { r.call(ctx) })
		for range burst - 1 {
			start(func() { r.visit(ctx) })
		}
	})
}

// visit connects to any node, and sends it a command or a few that belong together.
func (r *redis) visit(ctx context.Context) {
	of := r.begin()
	var last history.Call
	if conn, err := dialRESP(ctx, r.dial, pick(r.random, r.addresses()), of.tenant); err == nil {
		defer conn.close()
		if request, ok := r.prepare(ctx, conn, of.keySet); ok {
			last = history.Call{Request: request, Reply: r.do(ctx, conn, overRESP(of.keySet, request))}
		}
	}
	r.end(of, last)
}

// prepare chooses a visit's last request, and sends what must come before it. It reports false if that fails.
func (r *redis) prepare(ctx context.Context, conn *respConn, of keySet) (history.Request, bool) {
	key := pick(r.random, of.keys)
	put := func(key string) history.Request {
		digits := strconv.FormatInt(r.newNumber(), 10)
		return history.Request{Kind: history.Put, Key: key, Value: pick(r.random, []string{digits, digits, "text-" + digits})}
	}
	get := history.Request{Kind: history.Get, Key: key}
	if r.chance(0.65) {
		pair := r.random.Perm(len(of.keys))
		return pick(r.random, []history.Request{
			get, put(key), {Kind: history.Increment, Key: key, Delta: 1}, of.reading(), of.txn(put(of.keys[pair[0]]), put(of.keys[pair[1]])),
		}), true
	}
	watched := r.chance(0.5)
	if watched && !conn.agrees(ctx, "WATCH", key) {
		return history.Request{}, false
	}
	seen := r.do(ctx, conn, overRESP(of, get))
	r.stagger()
	check := history.Request{Kind: history.Check, Key: key, IfValue: &seen.Value, Watched: watched}
	return of.txn(check, put(pick(r.random, of.keys))), seen.Outcome == history.Done
}

func overRESP(of keySet, request history.Request) history.Request {
	request.Workload, request.Tenant, request.Group, request.RESP = of.workload, of.tenant, of.name, true
	return request
}
