package heatmap

import (
	"maps"
	"slices"
	"sort"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// Keys have no natural scale, so the map has to choose which keys share a row. Rows of equal load
// would make every map look even. Instead, each prefix under which load was seen divides its rows
// equally among the prefixes that are one byte longer, whatever their load. A hot range then stays
// narrow and bright, and a quiet tenant keeps its rows. Finally each hot key gets a row to itself.

// row covers the addresses from first to last, both included, at which load was seen.
type row struct {
	first, last keyspace.Address
	hotKey      bool
}

// axis is the rows of a map, in address order.
type axis []row

// newAxis returns up to the given number of rows, which cover every point of the samples.
func newAxis(samples []Sample, rows int) axis {
	seen := map[keyspace.Address]struct{}{}
	for _, s := range samples {
		for _, second := range s.seconds() {
			for _, p := range second {
				seen[p.Address] = struct{}{}
			}
		}
	}
	if len(seen) == 0 {
		return nil
	}
	// A hot key may divide a row in three.
	hot := slicex.Map(hottest(samples, min(maxHotKeys, rows/4)), func(p Point) keyspace.Address { return p.Address })
	var a axis
	for _, run := range divide(slices.Sorted(maps.Keys(seen)), rows-2*len(hot)) {
		for len(run) > 0 {
			length := slices.IndexFunc(run, func(address keyspace.Address) bool { return slices.Contains(hot, address) })
			isHot := length == 0
			if length < 0 {
				length = len(run)
			}
			length = max(length, 1)
			a, run = append(a, row{run[0], run[length-1], isHot}), run[length:]
		}
	}
	return a
}

// hottest returns the hot keys that have had the highest peaks, each with its peak.
func hottest(samples []Sample, most int) (keys []Point) {
	peaks := map[keyspace.Address]float32{}
	for _, s := range samples {
		for _, key := range s.hotKeys {
			peaks[key.Address] = max(peaks[key.Address], key.Heat)
		}
	}
	for address, heat := range peaks {
		keys = append(keys, Point{address, heat})
	}
	slices.SortFunc(keys, heaviestFirst)
	return slices.Clone(keys[:min(len(keys), most)])
}

// divide groups sorted, distinct addresses into runs, of which there are no more than most.
func divide(addresses []keyspace.Address, most int) (runs [][]keyspace.Address) {
	if most == 1 || len(addresses) == 1 {
		return [][]keyspace.Address{addresses}
	}
	groups := branches(addresses)
	if len(groups) > most {
		for i := range most {
			runs = append(runs, slices.Concat(groups[i*len(groups)/most:(i+1)*len(groups)/most]...))
		}
		return runs
	}
	for i, share := range shares(groups, most) {
		runs = append(runs, divide(groups[i], share)...)
	}
	return runs
}

// branches groups two or more addresses by the first byte that is not the same in all.
func branches(addresses []keyspace.Address) (groups [][]keyspace.Address) {
	first, last, depth := addresses[0], addresses[len(addresses)-1], 0
	for depth < len(first) && first[depth] == last[depth] {
		depth++
	}
	prefix := func(a keyspace.Address) keyspace.Address { return a[:min(len(a), depth+1)] }
	for len(addresses) > 0 {
		length := sort.Search(len(addresses), func(i int) bool { return prefix(addresses[i]) != prefix(addresses[0]) })
		groups, addresses = append(groups, addresses[:length]), addresses[length:]
	}
	return groups
}

// shares returns how many rows each group gets. The groups take turns, and none gets more rows than it has addresses.
func shares(groups [][]keyspace.Address, rows int) []int {
	given := make([]int, len(groups))
	for before := -1; before != rows; {
		before = rows
		for i, group := range groups {
			if rows > 0 && given[i] < len(group) {
				given[i]++
				rows--
			}
		}
	}
	return given
}

// find returns the first row that reaches as far as an address.
func (a axis) find(address keyspace.Address) int {
	return sort.Search(len(a), func(i int) bool { return a[i].last >= address })
}

// overlap returns the rows [first, end) that reach into a range.
func (a axis) overlap(r keyspace.Range) (first, end int) {
	first, end = a.find(r.Start), sort.Search(len(a), func(i int) bool { return a[i].first >= r.End })
	if r.Empty() || first >= end {
		return 0, 0
	}
	return first, end
}
