package goal

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/placement/reason"
)

func TestSplitProfile(t *testing.T) {
	for _, c := range []struct {
		name     string
		heats    []hotspot.Heat
		crossing hotspot.Heat
		wanted   []float64
		want     string // the split keys, or part of the reason for none
	}{
		{"the median", []hotspot.Heat{30, 20, 10, 10, 10, 20}, 0, []float64{0.5, 0.5}, "[c]"},
		{"thirds", []hotspot.Heat{10, 10, 10, 10, 10, 10}, 0, []float64{0.33, 0.33, 0.34}, "[c e]"},
		{"around a hot key", []hotspot.Heat{10, 10, 60, 10, 10}, 0, []float64{0.25, 0.25, 0.25, 0.25}, "[c d]"},
		{"one key", []hotspot.Heat{1, 98, 1}, 0, []float64{0.5, 0.5}, "no boundary divides"},
		{"scans", []hotspot.Heat{25, 25, 25, 25}, 40, []float64{0.5, 0.5}, "would cross"},
		{"no samples", nil, 0, []float64{0.5, 0.5}, "too few"},
	} {
		var profile []hotspot.Slice
		for i, heat := range c.heats {
			profile = append(profile, hotspot.Slice{Start: keyspace.Address(rune('a' + i)), Heat: heat, Crossing: c.crossing})
		}
		chosen, why := splitProfile(profile, c.wanted, 0.05)
		got := reason.Plain(why)
		if len(chosen.keys) > 0 {
			var at []string
			for _, address := range chosen.keys {
				at = append(at, string(address))
			}
			got = fmt.Sprint(at)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
