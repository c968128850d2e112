// Package dashboard serves the page at / on every node. The page holds no data: it
// asks /api/summary for that, so only /api/ needs a token. Checking one is left to the caller.
package dashboard

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/heatsink-kv/heatsink/internal/observe/heatmap"
	"github.com/heatsink-kv/heatsink/internal/observe/summary"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

//go:embed index.html static
var files embed.FS

// policy lets the page load and reach nothing but this node. Trusted types make the
// browser refuse to turn any string into markup, should a script ever try.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

const (
	maxSummaries = 16
	rows         = 56
)

// Register adds the page and its API. The API answers with source's error while there is one.
func Register(mux *http.ServeMux, source func() (summary.Source, error)) {
	page := withHeaders(http.FileServerFS(files))
	mux.Handle("GET /{$}", page)
	mux.Handle("GET /static/{file}", page)
	mux.Handle("GET /api/summary", withHeaders(api{source, make(chan struct{}, maxSummaries)}))
}

func withHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

type api struct {
	source func() (summary.Source, error)
	// taking holds a token for each summary that is being taken.
	taking chan struct{}
}

func (a api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request := &pb.HeatMapRequest{Rows: rows}
	if text := r.URL.Query().Get("window"); text != "" {
		window, err := time.ParseDuration(text)
		if err != nil || window < heatmap.Interval || window > heatmap.MaxWindow {
			http.Error(w, "window must be a duration from 1s to 1h, such as 5m", http.StatusBadRequest)
			return
		}
		request.Window = durationpb.New(window)
	}
	taken, err := a.take(r.Context(), request)
	if err != nil {
		http.Error(w, status.Convert(err).Message(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(taken) // it fails only if the browser has left
}

var errCrowded = errors.New("too many dashboards are asking this node at once")

func (a api) take(ctx context.Context, request *pb.HeatMapRequest) (*summary.Summary, error) {
	source, err := a.source()
	if err != nil {
		return nil, err
	}
	select {
	case a.taking <- struct{}{}:
		defer func() { <-a.taking }()
	default:
		return nil, errCrowded
	}
	ctx, cancel := context.WithTimeout(ctx, summary.Timeout)
	defer cancel()
	return summary.Take(ctx, source, request)
}
