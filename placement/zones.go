package placement

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// zoneSpread is how many of a partition's replicas each zone holds, the most first.
type zoneSpread []int

// evenestSpread returns the most even way to put replicas on some nodes, given the zone of each node.
func evenestSpread(zones []string, replicas int) (spread zoneSpread) {
	nodes := map[string]int{}
	for _, zone := range zones {
		nodes[zone]++
	}
	room := slices.Sorted(maps.Values(nodes))
	for i, n := range room { // the small zones first, so that the larger ones take what those cannot
		if share := min(n, replicas/(len(room)-i)); share > 0 {
			spread, replicas = append(spread, share), replicas-share
		}
	}
	slices.Reverse(spread)
	return spread
}

// KeepsZoneSpread reports whether each of two groups of nodes can spread a partition's replicas over zones
// as evenly as both groups together. It takes the zone of each node.
func (p *Snapshot) KeepsZoneSpread(own, rest []string) bool {
	replicas := p.ReplicationFactor()
	best := evenestSpread(slices.Concat(own, rest), replicas)
	return slices.Equal(evenestSpread(own, replicas), best) && slices.Equal(evenestSpread(rest, replicas), best)
}

func (s zoneSpread) String() string { return strings.Join(slicex.Map(s, strconv.Itoa), "+") }
