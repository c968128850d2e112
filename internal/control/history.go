package control

import (
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// keepHistory samples the load whether or not anyone is looking, since people come to
// look after the heat has begun.
func (c *Controller) keepHistory() {
	for {
		picture, _ := c.loadedPicture()
		partitions := make([]keyspace.Descriptor, len(picture.Partitions))
		for i, p := range picture.Partitions {
			partitions[i] = p.Descriptor
		}
		c.history.Add(heatmap.Take(picture.Now, picture.Load, partitions))
		if now := c.now(); !syncx.Sleep(c.ctx, now.Truncate(heatmap.Interval).Add(heatmap.Interval).Sub(now)) {
			return
		}
	}
}

// HeatMap draws the load of the latest window.
func (c *Controller) HeatMap(window time.Duration, rows int) *pb.HeatMapResponse {
	return c.history.Draw(c.now(), window, rows)
}
