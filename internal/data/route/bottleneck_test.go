package route

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func TestTheBottleneckIsANodeThatOnlyItsOwnCallsWaitFor(t *testing.T) {
	for name, c := range map[string]struct {
		waits map[keyspace.NodeID]waited
		want  keyspace.NodeID
	}{
		"an idle client":             {map[keyspace.NodeID]waited{1: {}, 2: {}}, 0},
		"even load":                  {map[keyspace.NodeID]waited{1: {others: 5}, 2: {others: 5}}, 0},
		"a hot range":                {map[keyspace.NodeID]waited{1: {fetches: 3}, 2: {others: 9}, 3: {others: 1}}, 2},
		"a hot key that is slower":   {map[keyspace.NodeID]waited{1: {fetches: 9}, 2: {others: 9}, 3: {others: 1}}, 0},
		"one slow fetch among a few": {map[keyspace.NodeID]waited{1: {fetches: 9}, 2: {fetches: 1}}, 0},
	} {
		if got := bottleneck(c.waits); got != c.want {
			t.Errorf("%s: the bottleneck is node %d, not %d", name, got, c.want)
		}
	}
}

func TestWaitingCountsEveryCallerAndFades(t *testing.T) {
	var crowd, rest waited
	crowd.add(&call{op: &peerpb.Op{Absorbed: 9}, isFetch: true, sentAt: time.Second}, 2*time.Second)
	for tick := range 4 {
		rest.add(&call{op: put(), sentAt: time.Second}, 3*time.Second)
		if got, want := bottleneck(map[keyspace.NodeID]waited{1: crowd, 2: rest}) == 2, tick == 3; got != want {
			t.Errorf("at tick %d, %v outweighs %v: %t", tick, rest, crowd, got)
		}
		crowd.fade()
		rest.fade()
	}
}

func TestAHotKeyIsSpreadUnlessAnotherNodeIsTheBottleneck(t *testing.T) {
	const leader = 1
	e := new(endpoints)
	e.known.Store(&[]keyspace.NodeID{1, 2, 3})
	c := &chooser{endpoints: e, links: &links{network: e}}
	for slowest, want := range map[keyspace.NodeID]int{0: 3, leader: 3, 2: 1} {
		c.links.bottleneck.Store(uint64(slowest))
		asked := map[keyspace.NodeID]bool{}
		for range 1000 {
			asked[c.fetchFrom(leader)] = true
		}
		if len(asked) != want || !asked[leader] {
			t.Errorf("with node %d as the bottleneck, fetches went to %v", slowest, asked)
		}
	}
}
