package placement

import (
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func TestLanesAreAMultipleOfTheNodes(t *testing.T) {
	for nodes, want := range map[int]int{0: 6, 1: 6, 3: 6, 4: 8, 5: 10, 6: 6, 7: 7, 1000: keyspace.MaxLanes} {
		if got := LanesFor(nodes); got != want {
			t.Errorf("%d nodes get %d lanes, want %d", nodes, got, want)
		}
	}
}
