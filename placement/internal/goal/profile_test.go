package goal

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

func TestAProfileKeepsItsHeatAndOrderButOffersNoSplitKeyAmongASequencesNewestKeys(t *testing.T) {
	address := func(lane keyspace.Lane, key string) keyspace.Address { return keyspace.Encode("t", lane, []byte(key)) }
	sequences := []hotspot.Sequence{
		{Prefix: address(0, "1"), Stem: address(0, "11")},
		{Prefix: address(0, "2"), Stem: address(0, "20"), Bucketed: true},
	}
	rapid.Check(t, func(t *rapid.T) {
		var profile []hotspot.Slice
		for _, n := range rapid.SliceOfDistinct(rapid.IntRange(0, 8999), rapid.ID).Draw(t, "slices") {
			profile = append(profile, hotspot.Slice{Start: address(keyspace.Lane(n/3000), fmt.Sprintf("%04d", n%3000)), Heat: 1})
		}
		slices.SortFunc(profile, func(a, b hotspot.Slice) int { return cmp.Compare(a.Start, b.Start) })
		joined, heat := joinSequences(sequences, slices.Clone(profile)), 0
		for i, s := range joined {
			_, lane, key := s.Start.Decode()
			amongNewest := len(key) > 2 && (lane == 0 && strings.HasPrefix(string(key), "11") || lane > 0 && strings.HasPrefix(string(key), "20"))
			if heat += int(s.Heat); amongNewest || i > 0 && joined[i-1].Start >= s.Start {
				t.Fatalf("slice %d of %v is among the newest keys, or out of order", i, joined)
			}
		}
		if heat != len(profile) {
			t.Fatalf("the heat is %d, want %d", heat, len(profile))
		}
	})
}
