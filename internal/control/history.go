package control

import (
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// keepHistory samples the load whether or not anyone is looking, since people come to
// look after the heat has begun.
func (c *Controller) keepHistory() {
	for {
		picture, _ := c.loadedPicture()
		c.history.Add(heatmap.Take(picture.Now, heatOf(picture.Load, picture.Partitions)))
		if now := c.now(); !syncx.Sleep(c.ctx, now.Truncate(heatmap.Interval).Add(heatmap.Interval).Sub(now)) {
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
	return c.history.Draw(c.now(), window, rows)
}
