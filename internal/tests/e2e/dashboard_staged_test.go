//go:build system

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/observe/dashboard"
	"github.com/heatsink-kv/heatsink/internal/observe/summary"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// scene is a summary.Source that shows the page what a real cluster is hard to bring to on cue.
type scene struct {
	start   time.Time
	rows    int
	event   *pb.Event
	loadErr error
}

func (scene) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Healthy: true, Controller: 1, Nodes: []*pb.NodeStatus{{Id: 1, State: "draining", OpsPerS: 123456}}}, nil
}

func (s scene) Hot(context.Context, *pb.HotRequest) (*pb.HotResponse, error) {
	return new(pb.HotResponse), s.loadErr
}

func (s scene) HeatMap(context.Context, *pb.HeatMapRequest) (*pb.HeatMapResponse, error) {
	drawn := &pb.HeatMapResponse{StartTime: timestamppb.New(s.start), Step: durationpb.New(time.Second), Columns: 1}
	for i := range s.rows {
		drawn.Rows = append(drawn.Rows, &pb.HeatMapRow{First: fmt.Sprint("key-", i), Last: fmt.Sprint("key-", i), Heat: []float32{1}})
	}
	return drawn, nil
}

func (s scene) ListEvents(context.Context, *pb.EventsRequest) ([]*pb.Event, error) {
	return []*pb.Event{s.event}, nil
}

func TestTheDashboardKeepsNothingOfAnEarlierSummary(t *testing.T) {
	t.Parallel()
	var shown atomic.Pointer[scene]
	start := time.Now()
	shown.Store(&scene{start: start, rows: 1, event: &pb.Event{Sequence: 1, Action: "recover", Reason: strings.Repeat("Long story. ", 100)}})
	mux := http.NewServeMux()
	dashboard.Register(mux, func() (summary.Source, error) { return shown.Load(), nil })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	b := openBrowser(t, server.URL)

	b.await("events", "Long story", "…")
	b.await("nodes", "draining", "controller", "123,456/s")
	if evaluate[bool](b, `(e => e.scrollWidth > e.clientWidth)(document.getElementById("nodes"))`) {
		t.Error("the nodes scroll sideways")
	}
	b.do(chromedp.Focus(chromedp.ID("map")), chromedp.KeyEvent(kb.ArrowDown), chromedp.KeyEvent(kb.ArrowDown))
	b.await("tip", "Node 1")

	shown.Store(&scene{start: start, rows: 3, event: &pb.Event{Sequence: 2, Action: "recover", Reason: "Short story."}, loadErr: errors.New("no controller")})
	b.await("events", "Short story")
	if evaluate[bool](b, `document.querySelector("#events [data-whole]") !== null`) {
		t.Error("a click on the new event would show the reason of the one that stood in its place")
	}
	if tip := b.await("tip", "/s"); !strings.Contains(tip, "Node 1") {
		t.Errorf("the figures were pinned to the nodes' load, and with more rows they show %q", tip)
	}
	if keys, nodes := b.await("keys", "Key"), b.await("nodes", "Node 1"); !strings.Contains(keys, "Not known") || strings.Contains(nodes, "/s") {
		t.Errorf("a load that is not known is shown as %q and %q", keys, nodes)
	}
}
