package admin

import (
	"cmp"
	"context"
	"time"

	"github.com/heatsink-kv/heatsink/internal/control/controller"
	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	defaultHeatWindow            = 5 * time.Minute
	defaultHeatRows, maxHeatRows = 64, 256
)

// HeatMap implements pb.AdminServer.
func (s *Server) HeatMap(ctx context.Context, request *pb.HeatMapRequest) (*pb.HeatMapResponse, error) {
	window, rows := defaultHeatWindow, cmp.Or(request.GetRows(), defaultHeatRows)
	if request.GetWindow() != nil {
		window = request.GetWindow().AsDuration()
	}
	if window < heatmap.Interval || window > heatmap.MaxWindow {
		return nil, invalid("window is %s; it must be from 1s to 24h", window)
	}
	if rows > maxHeatRows {
		return nil, invalid("rows is %d; the limit is %d", rows, maxHeatRows)
	}
	return ask(ctx, s.forwarder, request, pb.AdminClient.HeatMap, func(c *controller.Controller) (*pb.HeatMapResponse, error) {
		return c.HeatMap(ctx, window, int(rows))
	})
}
