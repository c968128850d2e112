package controller

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// sampleLoad feeds the heat map until the controller stops. It does so whether or not anyone is
// looking, since operators come to look only after the heat has begun.
func (c *Controller) sampleLoad() {
	for {
		snapshot, _ := c.snapshots.loaded()
		c.history.Add(sampleOf(snapshot))
		if now := c.term.now(); !syncx.Sleep(c.term.ctx, now.Truncate(heatmap.Interval).Add(heatmap.Interval).Sub(now)) {
			return
		}
	}
}

func sampleOf(snapshot placement.Snapshot) heatmap.Sample {
	var profile, hotKeys []heatmap.Point
	view, nodes := snapshot.Load, map[keyspace.NodeID]float32{}
	for node, traffic := range view.Nodes {
		nodes[node] = float32(traffic.Served())
	}
	for _, p := range snapshot.Partitions {
		for _, slice := range view.Profile(p.Descriptor) {
			profile = append(profile, heatmap.Point{Address: slice.Start, Heat: float32(slice.Heat)})
		}
	}
	for _, key := range view.Keys {
		if key.Diagnosis != "" {
			hotKeys = append(hotKeys, heatmap.Point{Address: key.Address, Heat: float32(key.Heat())})
		}
	}
	return heatmap.Take(snapshot.Now, nodes, profile, hotKeys)
}

// HeatMap draws the load of the latest window.
func (c *Controller) HeatMap(window time.Duration, rows int) *pb.HeatMapResponse {
	return c.history.Draw(c.term.now(), window, rows)
}
