package heatmap

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// These bound a sample, whatever the size of the cluster and of its keys.
const (
	maxPoints = 192
	// The heaviest points are never joined with their neighbours.
	heavyPoints = 32
	maxHotKeys  = 8
	// Addresses that differ only past this length are one place on the map.
	maxAddressBytes = 160
)

// Sample is the load of one second, or the peaks of the load over many. It is never changed.
type Sample struct {
	// The sample's first second was measured at time, and its last one so much later.
	time  time.Time
	lasts time.Duration
	// points is the whole of its busiest second. Each of peaks holds the places in which another
	// second was hotter. Points of different seconds must never be added up.
	points  []Point
	peaks   [][]Point
	hotKeys []Point
	nodes   map[keyspace.NodeID]float32
	marks   []mark
}

func (s Sample) last() time.Time { return s.time.Add(s.lasts) }

// seconds returns the points, grouped by the second in which they were measured.
func (s Sample) seconds() [][]Point { return append([][]Point{s.points}, s.peaks...) }

// idle reports whether the sample found no load.
func (s Sample) idle() bool {
	return len(s.points)+len(s.peaks) == 0 && !slices.ContainsFunc(slices.Collect(maps.Values(s.nodes)), func(ops float32) bool { return ops > 0 })
}

// Point is the heat of a key, or of the slice of the key space that begins at an address.
type Point struct {
	Address keyspace.Address
	Heat    float32
}

// Take reduces a cluster's load to a sample. It takes the operations that each node serves in a second,
// a profile that divides the key space, and the hot keys with the hottest first.
func Take(now time.Time, nodes map[keyspace.NodeID]float32, profile, hotKeys []Point) Sample {
	shortened := func(p Point) Point { return Point{shorten(p.Address), p.Heat} }
	profile = slicex.Filter(profile, func(p Point) bool { return p.Heat > 0 })
	return Sample{time: now, points: slicex.Map(thin(profile), shortened), hotKeys: slicex.Map(hotKeys[:min(len(hotKeys), maxHotKeys)], shortened), nodes: nodes}
}

// shorten returns a copy of the start of an address, so that the rest of a long one can be freed.
func shorten(address keyspace.Address) keyspace.Address {
	return keyspace.Address(strings.Clone(string(address[:min(len(address), maxAddressBytes)])))
}

func byAddress(a, b Point) int { return cmp.Compare(a.Address, b.Address) }

func heaviestFirst(a, b Point) int { return cmp.Or(cmp.Compare(b.Heat, a.Heat), byAddress(a, b)) }

// thin joins points until at most maxPoints are left, and keeps their total heat. It joins equal numbers
// of points rather than equal amounts of heat, or cold keys would vanish from the map beside a hot one.
func thin(points []Point) []Point {
	if len(points) <= maxPoints {
		return points
	}
	slices.SortFunc(points, heaviestFirst)
	kept, light := slices.Clone(points[:heavyPoints]), points[heavyPoints:]
	slices.SortFunc(light, byAddress)
	const runs = maxPoints - heavyPoints
	for i := range runs {
		run := light[i*len(light)/runs : (i+1)*len(light)/runs]
		kept = append(kept, join(run))
	}
	return kept
}

// join puts the heat of some points at the heaviest of them.
func join(points []Point) Point {
	return Point{slices.MinFunc(points, heaviestFirst).Address, total(points)}
}

func total(points []Point) float32 {
	return slicex.Sum(points, func(p Point) float32 { return p.Heat })
}
