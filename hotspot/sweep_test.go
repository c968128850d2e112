package hotspot

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func scanOf(caller string, lane keyspace.Lane, from, to int) Request {
	at := func(key int) keyspace.Address { return keyspace.Encode("shop", lane, fmt.Appendf(nil, "%09d", key)) }
	return Request{Partition: 2, Kind: pb.Kind_KIND_SCAN, Caller: caller, Address: at(from), ScanEnd: at(to), Count: 1}
}

func TestOnlyOneScanThatGoesPageByPageIsASweep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	const far = 100_000_000
	for name, test := range map[string]struct {
		perSecond   int
		scan        func(i int) Request
		least, most float64
	}{
		"forward":                 {100, func(i int) Request { return scanOf("a", 0, i*10, i*10+10) }, 0.99, 1},
		"in reverse":              {100, func(i int) Request { return scanOf("a", 0, far-i*10-10, far-i*10) }, 0.99, 1},
		"four pages in all":       {2, func(i int) Request { return scanOf("a", 0, i*10, i*10+10) }, 0.99, 1},
		"begun anew a moment ago": {6, func(i int) Request { return scanOf("a", 0, i%9*10, i%9*10+10) }, 0.99, 1},
		"too fast to sample all":  {40_000, func(i int) Request { return scanOf("a", 0, i*10, i*10+10) }, 0.99, 1},
		"over lanes":              {600, func(i int) Request { return scanOf("a", keyspace.Lane(1+i%6), i/6*10, i/6*10+15) }, 0.99, 1},
		"past other nodes' parts": {100, func(i int) Request { return scanOf("a", 0, i*10+i/20*5000, i*10+i/20*5000+10) }, 0.99, 1},
		"four callers": {400, func(i int) Request {
			return scanOf(fmt.Sprint(i%4), 0, i%4*far+i/4*10, i%4*far+i/4*10+10)
		}, 0.2, 0.3},
		"one caller, side by side": {400, func(i int) Request { return scanOf("a", 0, i%4*far+i/4*10, i%4*far+i/4*10+10) }, 0, 0.01},
		"the same page again":      {400, func(int) Request { return scanOf("a", 0, 0, 10) }, 0, 0.01},
		"short scans all over": {2000, func(int) Request {
			from := random.IntN(10_000)
			return scanOf("a", 0, from, from+100)
		}, 0, 0.01},
	} {
		d, now := NewDetector(1), time.Unix(1e9, 0)
		for i := range 2 * test.perSecond {
			now = now.Add(time.Second / time.Duration(test.perSecond))
			d.Observe(now, test.scan(i))
		}
		var heat, swept float64
		for _, s := range d.Report(now).GetProfile() {
			heat, swept = heat+float64(s.GetHeat()), swept+float64(s.GetSwept())
		}
		if heat == 0 || swept < test.least*heat || swept > test.most*heat*1.001 {
			t.Errorf("%s: %.0f of a heat of %.0f is a sweep; want %g to %g of it", name, swept, heat, test.least, test.most)
		}
	}
}
