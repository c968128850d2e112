package probe

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// troubled has a healthy peer 1. Peer 2 is paused for 300 ms in every 500, the link to 3 is broken, and 4 hangs.
type troubled struct{ began time.Time }

func (troubled) Peers() []keyspace.NodeID { return []keyspace.NodeID{1, 2, 3, 4} }

func (n troubled) Ping(to keyspace.NodeID, done func(bool)) {
	paused := max(0, 300*time.Millisecond-time.Since(n.began)%(500*time.Millisecond))
	delay := map[keyspace.NodeID]time.Duration{1: time.Millisecond, 2: paused, 4: time.Second}[to]
	time.AfterFunc(delay, func() { done(to <= 2) })
}

func TestRoundTripsTellPeersApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
		defer cancel()
		var trips RoundTrips
		network := troubled{time.Now()}
		trips.Run(ctx, network)
		time.Sleep(time.Second)

		counts := trips.Counts(network.Peers())
		mean := func(peer keyspace.NodeID) time.Duration { return counts[peer].Sum / time.Duration(counts[peer].Count) }
		// Three pings in five meet a pause, and wait for half of it on average.
		if mean(1) != time.Millisecond || (mean(2)-90*time.Millisecond).Abs() > 30*time.Millisecond || mean(4) != time.Second {
			t.Errorf("the means are %s, %s and %s", mean(1), mean(2), mean(4))
		}
		if counts[3].Count != 0 {
			t.Errorf("a broken link gave %d round trips", counts[3].Count)
		}
		if left := trips.Counts([]keyspace.NodeID{1}); len(left) != 1 || left[1] != counts[1] {
			t.Errorf("after the others have left, there are %v", left)
		}
	})
}
