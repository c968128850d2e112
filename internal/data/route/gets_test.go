package route

import (
	"fmt"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestOnlyGetsOfTheSameThingAreCombined(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*call)
		combined bool
	}{
		"the same key":    {func(*call) {}, true},
		"a retry":         {func(c *call) { c.mayJoin = false }, false},
		"a write":         {func(c *call) { c.op.Kind = pb.Kind_KIND_DELETE }, false},
		"another key":     {func(c *call) { c.op.Key = []byte("other") }, false},
		"another tenant":  {func(c *call) { c.op.Tenant = "other" }, false},
		"another lane":    {func(c *call) { c.op.Lane = 1 }, false},
		"a stripe":        {func(c *call) { c.op.Generation = 1 }, false},
		"a known version": {func(c *call) { c.op.KnownVersion = 1 }, false},
		"another caller":  {func(c *call) { c.op.Caller = "other" }, false},
	} {
		calls := []call{{op: get(nil), mayJoin: true}, {op: get(nil), mayJoin: true}}
		if c.change(&calls[1]); (len(combineGets(calls)) == 1) != c.combined {
			t.Errorf("%s: combined is %t", name, !c.combined)
		}
	}
}

func TestACombinedGetStandsForAllItsCalls(t *testing.T) {
	for want, deadlines := range map[int64][]int64{9: {3, 9, 5}, 0: {3, 0, 5}} {
		var calls []call
		answered := 0
		for _, deadline := range deadlines {
			op := get(nil)
			op.Deadline = deadline
			calls = append(calls, call{op: op, mayJoin: true, weight: 10, done: func(*pb.Result) { answered++ }})
		}
		first := calls[0].op
		one := combineGets(calls)[0]
		if one.answer(nil); answered != 3 || one.weight != 30 || !one.op.Combined || one.op.Absorbed != 2 || one.op.Deadline != want || first.Combined {
			t.Errorf("%v weighs %d and answered %d calls; the first is now %v", one.op, one.weight, answered, first)
		}
	}
}

func BenchmarkColdGetsAreNotCombined(b *testing.B) {
	calls := make([]call, 100)
	for i := range calls {
		calls[i] = call{op: &peerpb.Op{Kind: pb.Kind_KIND_GET, Tenant: "t", Key: fmt.Appendf(nil, "key/%08d", i)}, mayJoin: true}
	}
	for b.Loop() {
		combineGets(calls)
	}
}
