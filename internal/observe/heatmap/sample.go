package heatmap

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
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
	points  []point
	hotKeys []point
	nodes   map[keyspace.NodeID]float32
}

// point is the heat at an address and just beyond it.
type point struct {
	address keyspace.Address
	heat    float32
}

// Load is the traffic of a cluster at one moment.
type Load struct {
	// Nodes has the operations that each serves in a second.
	Nodes map[keyspace.NodeID]float64
	// Slices divides the key space, and HotKeys has the hottest first.
	Slices, HotKeys []Heat
}

// Heat is that of a key, or of the slice of the key space that begins at an address.
type Heat struct {
	Address keyspace.Address
	Heat    float64
}

// Take reduces a load to a sample.
func Take(now time.Time, load Load) Sample {
	s := Sample{time: now, nodes: map[keyspace.NodeID]float32{}}
	for node, served := range load.Nodes {
		s.nodes[node] = float32(served)
	}
	var points []point
	for _, slice := range load.Slices {
		points = append(points, point{slice.Address, float32(slice.Heat)})
	}
	for _, p := range thin(points) {
		s.points = append(s.points, point{shorten(p.address), p.heat})
	}
	for _, key := range load.HotKeys[:min(len(load.HotKeys), maxHotKeys)] {
		s.hotKeys = append(s.hotKeys, point{shorten(key.Address), float32(key.Heat)})
	}
	return s
}

// shorten copies, so that the rest of a long address can be freed.
func shorten(address keyspace.Address) keyspace.Address {
	return keyspace.Address(strings.Clone(string(address[:min(len(address), maxAddressBytes)])))
}

func byAddress(a, b point) int { return cmp.Compare(a.address, b.address) }

func heaviestFirst(a, b point) int { return cmp.Or(cmp.Compare(b.heat, a.heat), byAddress(a, b)) }

// thin leaves at most maxPoints, with the same heat between them. It joins points by
// number and not by heat, or cold keys would vanish from the map beside a hot one.
func thin(points []point) []point {
	if len(points) <= maxPoints {
		return points
	}
	slices.SortFunc(points, heaviestFirst)
	kept, light := slices.Clone(points[:heavyPoints]), points[heavyPoints:]
	slices.SortFunc(light, byAddress)
	const runs = maxPoints - heavyPoints
	for i := range runs {
		run := light[i*len(light)/runs : (i+1)*len(light)/runs]
		joined := point{address: slices.MinFunc(run, heaviestFirst).address}
		for _, p := range run {
			joined.heat += p.heat
		}
		kept = append(kept, joined)
	}
	return kept
}
