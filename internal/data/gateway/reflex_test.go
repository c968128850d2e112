package gateway

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var (
	viral      = keyspace.Encode("t", 0, []byte("viral"))
	readSurge  = hotspot.Surge{Address: viral, Reads: 1000}
	writeSurge = hotspot.Surge{Address: viral, Writes: 1000}
	allowed    = ReflexPolicy{SpreadReads: true, FunnelWrites: true, Floor: 500}
)

func tableWith(policy ReflexPolicy) *RemedyTable {
	table := newRemedyTable(route.NewHotKeys(route.HotKeysConfig{Now: time.Now}))
	table.Set(Remedies{Reflexes: policy})
	return table
}

func wantInForce(t *testing.T, when string, table *RemedyTable, spread, funnelled bool) {
	t.Helper()
	if gotSpread, gotFunnelled := table.hot.Has(viral), table.current.Load().funnels[viral] != nil; gotSpread != spread || gotFunnelled != funnelled {
		t.Errorf("%s, spread is %t and funnelled is %t", when, gotSpread, gotFunnelled)
	}
}

func TestAReflexObeysTheSettings(t *testing.T) {
	for name, c := range map[string]struct {
		policy            ReflexPolicy
		spread, funnelled bool
	}{
		"with both on":      {allowed, true, true},
		"with both off":     {ReflexPolicy{Floor: 500}, false, false},
		"with only spread":  {ReflexPolicy{SpreadReads: true}, true, false},
		"with only funnels": {ReflexPolicy{FunnelWrites: true}, false, true},
		"below the floor":   {ReflexPolicy{SpreadReads: true, FunnelWrites: true, Floor: 1000}, false, false},
	} {
		table := tableWith(c.policy)
		table.surged(readSurge)
		table.surged(writeSurge)
		wantInForce(t, name, table, c.spread, c.funnelled)
		table.Set(Remedies{})
		wantInForce(t, "once remedies are turned off", table, false, false)
	}
}

func TestAReflexLastsAsLongAsItsSurge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := tableWith(allowed)
		for range 10 {
			table.surged(readSurge)
			time.Sleep(reflexLife - 1)
			wantInForce(t, "during the surge", table, true, false)
		}
		if spreads, _ := table.ReflexesBegun(); spreads != 1 || len(table.Reflexes()) != 1 {
			t.Errorf("%d reflexes began, and %v are reported", spreads, table.Reflexes())
		}
		time.Sleep(time.Millisecond)
		wantInForce(t, "after the surge", table, false, false)
	})
}

func TestTheControllerTakesAReflexOverAndEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := tableWith(allowed)
		table.surged(writeSurge)
		before := table.current.Load().funnels[viral]
		table.Set(Remedies{Reflexes: allowed, Funnelled: []keyspace.Address{viral}})
		time.Sleep(2 * reflexLife)
		if table.surged(writeSurge); table.current.Load().funnels[viral] != before || len(table.Reflexes()) > 0 {
			t.Errorf("the funnel was replaced, or %v is still reported", table.Reflexes())
		}
		table.Set(Remedies{Reflexes: allowed})
		wantInForce(t, "after the release", table, false, false)
	})
}

func TestReflexesAreBounded(t *testing.T) {
	table := tableWith(allowed)
	for i := range 2 * maxReflexes {
		table.surged(hotspot.Surge{Address: keyspace.Address(fmt.Sprint(i)), Reads: 1000})
	}
	if got := len(table.Reflexes()); got != maxReflexes {
		t.Errorf("there are %d reflexes", got)
	}
}

func TestANodeJoinsTheReflexOfTheNodeThatItForwardsTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router := route.New(route.Config{Self: 1})
		defer router.Close()
		g := &Gateway{config: Config{Router: router}, remedies: tableWith(allowed)}
		for kind, hint := range map[pb.Kind]*pb.Hint{pb.Kind_KIND_GET: spreadKeyHint, pb.Kind_KIND_PUT: funnelHint} {
			op := &peerpb.Op{Kind: kind, Tenant: "t", Key: []byte("viral")}
			d := &delivery{gateway: g, origin: origin{hints: rate.NewLimiter(rate.Inf, 0)}, op: op, at: operation.Position(op), done: func(result *pb.Result) {
				if result.Hint != hint {
					t.Errorf("the client of a %s got the hint %v, want %v", kind, result.Hint, hint)
				}
			}}
			d.relayed(&pb.Result{Hint: hint})
		}
		wantInForce(t, "after the hints", g.remedies, true, true)
		if own := g.remedies.Reflexes(); len(own) > 0 {
			t.Errorf("the node reports %v as its own", own)
		}
		time.Sleep(reflexLife + 1)
		wantInForce(t, "later", g.remedies, false, false)
	})
}
