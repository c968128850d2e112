package partition

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
)

func TestPartitionIsCountedAgainAfterAClear(t *testing.T) {
	l := startLab(t, 1)
	l.put("k", "value")
	sizes := l.leader("k").owner("k").sizes
	counted := func(keys int64) func() bool {
		return func() bool { c := sizes.Current(); return c != nil && c.Keys == keys }
	}
	l.eventually("the key is counted", counted(1))
	l.change("k", &peerpb.ChangeRequest{Change: &peerpb.ChangeRequest_Clear{Clear: &peerpb.Clear{Tenant: "t"}}})
	l.eventually("the partition is counted as empty", counted(0))
}

func TestRangesThatAreClearedTogetherAreReclaimedInOneRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, runs := &reclaimer{due: syncx.NewSignal()}, make(chan []keyspace.Range, 2)
		go r.run(t.Context(), func(_ context.Context, ranges ...keyspace.Range) { runs <- ranges })
		for range maxWaitingRanges {
			r.add(keyspace.Range{Start: "m", End: "n"})
		}
		r.add(keyspace.Range{Start: "a", End: "b"})
		if ranges := <-runs; len(ranges) != maxWaitingRanges || ranges[len(ranges)-1] != (keyspace.Range{Start: "a", End: "n"}) {
			t.Errorf("the run had %d ranges, of which the last is %v", len(ranges), ranges[len(ranges)-1])
		}
		if time.Sleep(time.Minute); len(runs) > 0 {
			t.Errorf("there was another run, of %v", <-runs)
		}
	})
}
