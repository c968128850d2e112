package traffic

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// twins checks that tenants are kept apart. It writes the same keys with the same request ids in
// several tenants, and reads them in all. The keys lie at both ends of each tenant, with the newest
// outermost, so a short scan without a bound runs right up to the next tenant.
type twins struct{ *Traffic }

const lastGeneration = 999

// twinScans returns the ranges of a generation's keys and of all later ones.
func twinScans(generation int) (low, high history.Request) {
	low = history.Request{Workload: history.Twin, Kind: history.Scan}
	high = low
	low.EndKey, high.Key = fmt.Sprintf("!/%03d0", lastGeneration-generation), fmt.Sprintf("~/%03d/", generation)
	return low, high
}

func (t *Traffic) twinKey() string {
	if t.chance(0.5) {
		return t.newKey(fmt.Sprintf("!/%03d", lastGeneration-t.generation()))
	}
	return t.newKey(fmt.Sprintf("~/%03d", t.generation()))
}

func (t *twins) run(ctx context.Context) {
	t.pace(ctx, 150*time.Millisecond, 64, func(start func(func())) {
		start(func() { t.writeAndRead(ctx) })
		if t.chance(0.5) {
			low, high := twinScans(t.generation())
			scan := pick(t.random, []history.Request{low, high})
			scan.Tenant, scan.Reverse = pick(t.random, tenants), t.chance(0.5)
			start(func() { t.do(ctx, t.anySender(), scan) })
		}
	})
}

// writeAndRead calls all tenants at once and through one sender, so that their calls share batches.
func (t *twins) writeAndRead(ctx context.Context) {
	get := history.Request{Workload: history.Twin, Kind: history.Get, Key: t.twinKey()}
	id, writer, reader := pick(t.random, []string{"", t.unique("request")}), t.anySender(), t.anySender()
	inEachTenant(get, func(put history.Request) {
		if t.chance(0.7) {
			put.Kind, put.Value, put.RequestID = history.Put, t.unique(put.Tenant+":"), id
			t.do(ctx, writer, put)
		}
	})
	inEachTenant(get, func(get history.Request) { t.do(ctx, reader, get) })
}

func inEachTenant(request history.Request, send func(history.Request)) {
	var calls sync.WaitGroup
	for _, tenant := range tenants {
		request := request
		request.Tenant = tenant
		calls.Go(func() { send(request) })
	}
	calls.Wait()
}

func (t *twins) lastReadings() []history.Request {
	var scans []history.Request
	for generation := range t.generation() + 1 {
		low, high := twinScans(generation)
		if generation < t.generation() {
			nextLow, nextHigh := twinScans(generation + 1)
			low.Key, high.EndKey = nextLow.EndKey, nextHigh.Key
		}
		for _, tenant := range tenants {
			low.Tenant, high.Tenant = tenant, tenant
			scans = append(scans, low, high)
		}
	}
	return scans
}
