package hotspot

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestASurgeIsSeenWithinTwoWindowsOfItsOnset(t *testing.T) {
	const onset = 1030 * time.Millisecond
	viral := keyspace.Encode("t", 0, []byte("viral"))
	for name, c := range map[string]struct {
		perSecond      int
		share          float64
		hot            Request
		spread, funnel bool
	}{
		"reads on a starved node":  {3000, 0.5, Request{Kind: pb.Kind_KIND_GET}, true, false},
		"reads on a busy node":     {200_000, 0.5, Request{Kind: pb.Kind_KIND_GET}, true, false},
		"collapsed reads":          {3000, 0.03, Request{Kind: pb.Kind_KIND_GET, Count: 50, Absorbed: 49}, true, false},
		"writes":                   {3000, 0.5, Request{Kind: pb.Kind_KIND_INCREMENT}, false, true},
		"a popular key":            {3000, 0.15, Request{Kind: pb.Kind_KIND_GET}, false, false},
		"a key below the floor":    {400, 1, Request{Kind: pb.Kind_KIND_GET}, false, false},
		"a few large values":       {3000, 0.005, Request{Kind: pb.Kind_KIND_GET, Bytes: 1 << 20}, false, false},
		"scans from one key":       {3000, 0.9, Request{Kind: pb.Kind_KIND_SCAN}, false, false},
		"adds to a salted counter": {3000, 0.9, Request{Kind: pb.Kind_KIND_ADD, Key: viral}, false, false},
	} {
		d, random, start := NewDetector(1), rand.New(rand.NewPCG(1, 2)), time.Unix(1e9, 0)
		var spread, funnel bool
		for at := time.Duration(0); at < onset+2*surgeWindow+10*time.Millisecond; at += time.Second / time.Duration(c.perSecond) {
			request := Request{Kind: pb.Kind_KIND_GET, Address: keyspace.Encode("t", 0, fmt.Append(nil, random.IntN(100_000)))}
			if at >= onset && random.Float64() < c.share {
				request = c.hot
				request.Address = viral
			}
			for _, surge := range d.Observe(start.Add(at), request) {
				reads, writes := surge.Reflex(500)
				if spread, funnel = spread || reads, funnel || writes; surge.Address != viral {
					t.Errorf("%s: %v surged", name, surge)
				}
			}
		}
		if spread != c.spread || funnel != c.funnel {
			t.Errorf("%s: spread is %t and funnel is %t", name, spread, funnel)
		}
	}
}

func TestAPlainSurgeIsReportedOnceBeforeItsWindowEnds(t *testing.T) {
	d, reported := NewDetector(1), 0
	for range 3 * plainCalls {
		reported += len(d.Observe(time.Unix(1e9, 0), Request{Kind: pb.Kind_KIND_GET, Address: keyspace.Encode("t", 0, []byte("viral"))}))
	}
	if reported != 1 {
		t.Errorf("it was reported %d times", reported)
	}
}
