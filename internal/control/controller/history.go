package controller

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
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
		c.history.Add(heatmap.Take(snapshot.Now, heatOf(snapshot.Load, snapshot.Partitions)))
		if now := c.term.now(); !syncx.Sleep(c.term.ctx, now.Truncate(heatmap.Interval).Add(heatmap.Interval).Sub(now)) {
			return
		}
	}
}

func heatOf(view *hotspot.View, partitions []placement.Partition) heatmap.Load {
	load := heatmap.Load{Nodes: map[keyspace.NodeID]float64{}}
	for node, traffic := range view.Nodes {
		load.Nodes[node] = traffic.Served()
	}
	for _, p := range partitions {
		for _, slice := range view.Profile(p.Descriptor) {
			load.Slices = append(load.Slices, heatmap.Heat{Address: slice.Start, Heat: float64(slice.Heat)})
		}
	}
	for _, key := range view.Keys {
		if key.Diagnosis != "" {
			load.HotKeys = append(load.HotKeys, heatmap.Heat{Address: key.Address, Heat: float64(key.Heat())})
		}
	}
	return load
}

// HeatMap draws the load of the latest window.
func (c *Controller) HeatMap(window time.Duration, rows int) *pb.HeatMapResponse {
	return c.history.Draw(c.term.now(), window, rows)
}
