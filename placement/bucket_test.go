package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func TestLanesAreAMultipleOfTheNodes(t *testing.T) {
	for nodes, want := range map[int]int{0: 6, 1: 6, 3: 6, 4: 8, 5: 10, 6: 6, 7: 7, 1000: keyspace.MaxLanes} {
		if got := LanesFor(nodes); got != want {
			t.Errorf("%d nodes get %d lanes, want %d", nodes, got, want)
		}
	}
}

func TestAProfileKeepsItsHeatAndOrderButOffersNoCutAtAFrontier(t *testing.T) {
	address := func(lane keyspace.Lane, key string) keyspace.Address { return keyspace.Encode("t", lane, []byte(key)) }
	c := &pass{Snapshot: Snapshot{Load: &hotspot.View{Sequences: []hotspot.Sequence{
		{Prefix: address(0, "1"), Stem: address(0, "11")},
		{Prefix: address(0, "2"), Stem: address(0, "20"), Bucketed: true},
	}}}}
	rapid.Check(t, func(t *rapid.T) {
		var profile []hotspot.Slice
		for _, n := range rapid.SliceOfDistinct(rapid.IntRange(0, 8999), rapid.ID).Draw(t, "slices") {
			profile = append(profile, hotspot.Slice{Start: address(keyspace.Lane(n/3000), fmt.Sprintf("%04d", n%3000)), Heat: 1})
		}
		slices.SortFunc(profile, func(a, b hotspot.Slice) int { return cmp.Compare(a.Start, b.Start) })
		joined, heat := c.joinSequences(slices.Clone(profile)), 0
		for i, s := range joined {
			_, lane, key := s.Start.Decode()
			atFrontier := len(key) > 2 && (lane == 0 && strings.HasPrefix(string(key), "11") || lane > 0 && strings.HasPrefix(string(key), "20"))
			if heat += int(s.Heat); atFrontier || i > 0 && joined[i-1].Start >= s.Start {
				t.Fatalf("slice %d of %v is at a frontier, or out of order", i, joined)
			}
		}
		if heat != len(profile) {
			t.Fatalf("the heat is %d, want %d", heat, len(profile))
		}
	})
}
