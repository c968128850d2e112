package planner

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
)

func TestNoMoreIsSpreadThanTheControllerWillStore(t *testing.T) {
	address := func(i int) keyspace.Address { return keyspace.Encode("shop", 0, fmt.Append(nil, i)) }
	viral, reads := keyspace.Encode("shop", 0, []byte("viral")), &peerpb.Traffic{Reads: 5000}
	for _, c := range []struct {
		keys, ranges    int
		want, explained string
	}{
		{placement.MaxSpread - 1, 0, "spread-reads 0>0", "about to be spread"},
		{placement.MaxSpread, 0, "", "which is the limit"},
		{placement.MaxSpread - 1, 1, "", "which is the limit"},
	} {
		planner, policy, snapshot := New(), placement.DefaultPolicy(), newSnapshot(3, 1, 2, 3)
		for i := range c.keys {
			snapshot.SpreadKeys = append(snapshot.SpreadKeys, address(i))
		}
		for i := range c.ranges {
			snapshot.SpreadRanges = append(snapshot.SpreadRanges, keyspace.Range{Start: address(i), End: address(i + 1)})
		}
		var collector hotspot.Collector
		collector.Add(snapshot.Now, 1, &peerpb.LoadReport{Total: &peerpb.Usage{Recent: reads}, Keys: []*peerpb.Usage{{Name: []byte(viral), Recent: reads}}})
		snapshot.Load = collector.View(snapshot.Now, hotspot.Scale{LiveNodes: 3, Floor: policy.HotFloor})

		planner.Plan(snapshot, policy)
		snapshot.Now = snapshot.Now.Add(time.Second)
		if got, text := summary(planner.Plan(snapshot, policy)), planner.Explain(viral); got != c.want || !strings.Contains(text, c.explained) {
			t.Errorf("beside %d keys and %d ranges: planned %q, want %q and that it says %q: %s", c.keys, c.ranges, got, c.want, c.explained, text)
		}
	}
}
