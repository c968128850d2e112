package hotspot

import (
	"cmp"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// A table keeps each heat twice: in the entry's own windows, and in a ranking. The two must agree through
// evictions and pauses of any length.
func TestATableRanksItsEntriesByTheirOwnHeat(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names, now := newTable(2*ways, true), age(0)
		check := func(top []*entry, n int, traffic func(*history, age) Traffic) {
			var all, got []Heat
			for _, set := range names.sets {
				for _, e := range set.entries {
					if e != nil && traffic(&e.history, now).Heat() > 0 {
						all = append(all, traffic(&e.history, now).Heat())
					}
				}
			}
			slices.SortFunc(all, func(a, b Heat) int { return cmp.Compare(b, a) })
			for _, e := range top {
				got = append(got, traffic(&e.history, now).Heat())
			}
			if want := all[:min(n, len(all))]; !slices.Equal(got, want) {
				t.Fatalf("the hottest %d have %v, want %v", n, got, want)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				for _, id := range rapid.SliceOfN(rapid.IntRange(0, 40), 1, 20).Draw(t, "names") {
					heat := float32(rapid.IntRange(1, 9).Draw(t, "heat"))
					names.add(strconv.Itoa(id), mix(uint64(id+1)), &sample{counts: counts{reads: heat}, heat: heat, at: now})
				}
			},
			"pause": func(t *rapid.T) {
				now += age(rapid.SampledFrom([]time.Duration{shortSlot / 3, shortSlot, longSlot, 4 * longSlot, time.Minute}).Draw(t, "pause"))
			},
			"rank": func(t *rapid.T) {
				n := rapid.IntRange(1, 20).Draw(t, "n")
				check(names.topRecent(n, now), n, (*history).recent)
				check(names.topSteady(n, now), n, (*history).steady)
			},
		})
	})
}
