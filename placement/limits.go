package placement

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

const (
	// MinReplicas is the default of the setting replicas.
	MinReplicas = 3
	// MaxReplicas is its only other value.
	MaxReplicas = 5
	// SettleTime is how long after a step the reported load takes to show its effect.
	SettleTime = 2 * time.Second
)

// Every node holds these lists, so they are bounded.
const (
	// MaxSpread bounds the keys and ranges, counted together, whose reads are spread.
	MaxSpread = 128
	// MaxFunnelledKeys bounds the keys whose writes are funnelled.
	MaxFunnelledKeys = 128
	// MaxTenancies bounds the tenants that are isolated or pinned.
	MaxTenancies = 256
)

// LanesFor returns how many lanes a new span gets in a cluster of the given size. That is a
// multiple of the nodes, so that the lanes divide evenly, with room for a small cluster to grow.
func LanesFor(nodes int) int {
	const minLanes = 6
	nodes = max(nodes, 1)
	return min((minLanes+nodes-1)/nodes*nodes, keyspace.MaxLanes)
}
