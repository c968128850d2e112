package heatmap

import (
	"cmp"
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

// Sample is the load at one moment. It is never changed.
type Sample struct {
	time    time.Time
	points  []Point
	hotKeys []Point
	nodes   map[keyspace.NodeID]float32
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
	return Sample{now, slicex.Map(thin(profile), shortened), slicex.Map(hotKeys[:min(len(hotKeys), maxHotKeys)], shortened), nodes}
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
		heat := slicex.Sum(run, func(p Point) float32 { return p.Heat })
		kept = append(kept, Point{slices.MinFunc(run, heaviestFirst).Address, heat})
	}
	return kept
}
